// Runs the command that CARGO_LEAK names.

import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const scratch = mkdtempSync(join(tmpdir(), "leak-web-"));
process.on("exit", () => rmSync(scratch, { recursive: true }));

/** A report with every kind of check and exhibit, and with markup in its names and messages. */
export const sample = JSON.parse(readFileSync(join(import.meta.dirname, "sample.json"), "utf8"));

export function leak(...words) {
  return spawnSync(process.env.CARGO_LEAK, words, { cwd: scratch, encoding: "utf8", maxBuffer: 1 << 30 });
}

/** The path of a report's output in some format. */
export function convert(report, format, name) {
  writeFileSync(join(scratch, "report.json"), JSON.stringify(report));
  const { status, stderr } = leak("merge", "report.json", `--${format}`, name);
  if (status !== 101) throw new Error(stderr);
  return join(scratch, name);
}
