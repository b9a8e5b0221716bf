name: leak

on:
  pull_request:
  push:
    branches: [main, master]

permissions:
  contents: read

env:
  # The folder of the Cargo workspace, or of leak.toml.
  PROJECT: "@PROJECT@"
  # The release of cargo-leak. It must be that of the leak-test in Cargo.lock.
  SOURCE: "@SOURCE@"

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        # For more machines, add numbers.
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@v6
      - name: Install Rust and Z3
        id: rust
        run: |
          sudo apt-get update && sudo apt-get install --yes libz3-dev libclang-dev cmake
          rustup update stable && rustup default stable
          echo "version=$(cd "$PROJECT" && rustc --version | tr -dc '[:alnum:].')" >>"$GITHUB_OUTPUT"
      # rtl {
      - name: Install Verilator and the SystemRDL compiler
        run: |
          "$CONDA/bin/conda" create --yes --prefix ~/rtl --override-channels --channel conda-forge \
            verilator=5.052 python pip
          ~/rtl/bin/pip install systemrdl-compiler
          echo ~/rtl/bin >>"$GITHUB_PATH"
      # }
      - uses: actions/cache@v5
        id: runner
        with:
          path: ~/cargo-leak
          key: cargo-leak ${{ env.SOURCE }}
      - name: Install cargo-leak
        if: steps.runner.outputs.cache-hit != 'true'
        run: xargs cargo install --locked --root ~/cargo-leak cargo-leak <<<"$SOURCE"
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry
            ~/.cargo/git
            ${{ env.PROJECT }}target/leak
          key: leak-${{ matrix.shard }}-${{ steps.rust.outputs.version }}-${{ hashFiles('**/Cargo.lock', '**/leak.toml') }}
          restore-keys: leak-${{ matrix.shard }}-${{ steps.rust.outputs.version }}-
      - name: Check
        working-directory: ${{ env.PROJECT }}
        env:
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ strategy.job-total }}
        # A failed check is exit status 101. The merged report decides on those.
        run: |
          ~/cargo-leak/bin/cargo-leak test --workspace --partition "hash:$SHARD/$SHARDS" \
            --report "$RUNNER_TEMP/shard-$SHARD.json" || test $? = 101
      - uses: actions/upload-artifact@v7
        with:
          name: leak-shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/shard-*.json
          overwrite: true

  # Require this job for pull requests. It fails if a check failed, or if a shard has no report.
  leak:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - run: sudo apt-get update && sudo apt-get install --yes libz3-dev libclang-dev cmake
      - uses: actions/cache/restore@v5
        id: runner
        with:
          path: ~/cargo-leak
          key: cargo-leak ${{ env.SOURCE }}
      - name: Install cargo-leak
        if: steps.runner.outputs.cache-hit != 'true'
        run: |
          rustup update stable && rustup default stable
          xargs cargo install --locked --root ~/cargo-leak cargo-leak <<<"$SOURCE"
      - uses: actions/download-artifact@v8
        with:
          pattern: leak-shard-*
          merge-multiple: true
      - name: Merge the shards
        run: ~/cargo-leak/bin/cargo-leak merge shard-*.json --github --html leak.html --sarif leak.sarif --junit junit.xml
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: leak-report
          overwrite: true
          path: |
            leak.html
            leak.sarif
            junit.xml
