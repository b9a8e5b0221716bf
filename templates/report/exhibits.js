// The pictures: one function for each kind of exhibit.

/** For a fault map's legend, from its worst entry to its most harmless. */
const FAULT_COLOURS = ["#e5484d", "#f2a33a", "#a579e0", "#4c8df6", "#2aa9a0"];
const HARMLESS_COLOUR = "#8fb59b";

/** @param {Exhibit} exhibit @returns {HTMLElement} */
function drawExhibit(exhibit) {
  switch (exhibit.type) {
    case "runs":
      return drawRuns(exhibit);
    case "histogram":
      return drawHistogram(exhibit);
    case "registers":
      return drawRegisters(exhibit, []);
    case "faults":
      return drawFaults(exhibit);
    case "waveform":
      return drawWaveform(exhibit);
  }
}

/** @param {HTMLElement} element @param {Partial<CSSStyleDeclaration>} style */
function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

/** @param {number} part @param {number} whole */
function percent(part, whole) {
  return `${(100 * part) / (whole || 1)}%`;
}

/**
 * The stretches of equal values, each as its value, start and length.
 * @template T
 * @param {T[]} values
 */
function stretches(values) {
  /** @type {{ value: T, start: number, length: number }[]} */
  const found = [];
  values.forEach((value, start) => {
    const last = found.at(-1);
    if (last && last.value === value) last.length++;
    else found.push({ value, start, length: 1 });
  });
  return found;
}

/** @param {Runs} runs */
function drawRuns({ rows }) {
  /** Marks the characters that differ, or all of it if the two do not line up.
   * @param {string} text @param {string} other */
  const cell = (text, other) => {
    const differs = text.split("").map((unit, index) => text.length !== other.length || unit !== other[index]);
    const parts = stretches(differs).map(({ value, start, length }) => h(value ? "mark" : "span", text.slice(start, start + length)));
    return h("td", parts);
  };
  const head = h("tr", h("th"), h("th", "first run"), h("th", "second run"));
  return h("table.runs", head, rows.map(([label, a, b]) => h("tr", h("th", label), cell(a, b), cell(b, a))));
}

/** @param {Bits} bits @param {number} limit NaN, if the check has none. */
function drawInterval({ lower, upper }, limit) {
  const end = 1.1 * Math.max(upper, limit || 0, 1);
  const track = h(
    "div.track",
    styled(h("div.certain"), { width: percent(lower, end) }),
    styled(h("div.possible"), { width: percent(upper - lower, end) }),
    limit >= 0 && styled(h("div.limit"), { left: percent(limit, end) }),
  );
  const [low, high] = [Math.floor(lower * 100) / 100, Math.ceil(upper * 100) / 100];
  const bound = limit >= 0 ? `; the red line is the bound, ${limit}` : "";
  return h("div.interval", h("p", `At least ${low} bits leak, and at most ${high}${bound}.`), track);
}

/** @param {Histogram} histogram */
function drawHistogram({ title, bars }) {
  const tallest = bars.reduce((most, [, value]) => Math.max(most, value), 0);
  const rows = paged(h("table.bars"), bars, 64, ([label, value]) => {
    const bar = h("div.track", styled(h("div.certain"), { width: percent(value, tallest) }));
    return h("tr", h("th", label), h("td", bar), h("td", `${Number(value.toFixed(4))}`));
  });
  return h("div", h("h3", title), rows);
}

/** A register map for each RTL block. @param {Check[]} checks */
function drawBlocks(checks) {
  const blocks = Map.groupBy(checks.filter((check) => check.kind === "rtl"), (check) => check.name.split("::")[1]);
  return [...blocks].flatMap(([name, own]) => {
    const map = own.flatMap((check) => check.exhibits ?? []).find((exhibit) => exhibit.type === "registers");
    if (!map) return [];
    const summary = [h("span.name", `Register map of ${name}`), h("span.badge", `${map.registers.length} registers`)];
    return fold(worst(own), summary, () => [drawRegisters(map, own)], blocks.size === 1);
  });
}

/** @param {Check[]} checks @returns {Group} */
function worst(checks) {
  return GROUPS.find((group) => checks.some((check) => groupOf(check) === group)) ?? "skipped";
}

/** @param {Registers} map @param {Check[]} checks The block's. */
function drawRegisters({ registers }, checks) {
  // A check is about its own subject, and about those of its findings.
  const mentions = checks.flatMap((check) => {
    const subjects = [check.name.split("::")[3], ...check.findings.map((finding) => finding.subject)];
    return subjects.flatMap((subject) => (subject ? [{ check, subject }] : []));
  });
  const byRegister = Map.groupBy(mentions, ({ subject }) => subject);
  /** @param {string} subject */
  const about = (subject) => (byRegister.get(subject) ?? []).map(({ check }) => check);
  const table = h("table.registers", h("tr", ["offset", "register", "fields, highest bit first", "checks"].map((text) => h("th", text))));
  return paged(table, registers, 200, ({ name, offset, fields }) => {
    const bits = Math.max(32, ...fields.map(({ lsb, width }) => lsb + width));
    const own = new Set([...about(name), ...fields.flatMap((field) => about(`${name}.${field.name}`))]);
    const boxes = fields.map(({ name: field, lsb, width, access }) => {
      const box = h(`span.${worst([...about(name), ...about(`${name}.${field}`)])}`, field);
      box.title = `${field} [${lsb + width - 1}:${lsb}] ${access}`;
      return styled(box, { right: percent(lsb, bits), width: percent(width, bits) });
    });
    const links = [...own].map((check) => {
      const link = h(`a.badge.${groupOf(check)}`, `${check.name.split("::")[2]}: ${check.verdict}`);
      link.setAttribute("href", linkTo(check.name));
      return link;
    });
    const address = `0x${offset.toString(16).padStart(3, "0")}`;
    return h("tr", h("th", address), h("td", name), h("td", h("div.fields", boxes)), h("td", h("div.row", links)));
  });
}

/** @param {Faults} faults */
function drawFaults({ first_cycle, legend, rows }) {
  const cycles = rows.reduce((most, [, letters]) => Math.max(most, letters.length), 1);
  /** @param {number} index */
  const colour = (index) => (index > 0 && index === legend.length - 1 ? undefined : FAULT_COLOURS[index]) ?? HARMLESS_COLOUR;
  /** @param {string} letters */
  const rank = (letters) => (legend.findIndex(([letter]) => letters.includes(letter)) + legend.length + 1) % (legend.length + 1);
  const readout = h("p.mono.faint", "Point at a cell to read it.");
  const axis = h("div.axis.faint", h("span", `cycle ${first_cycle}`), h("span", `${first_cycle + cycles - 1}`));
  const sorted = rows.toSorted(([, a], [, b]) => rank(a) - rank(b));
  const grid = paged(h("div.faults", h("span"), axis), sorted, 100, ([flop, letters]) => {
    const canvas = Object.assign(document.createElement("canvas"), { width: Math.min(cycles, 800), height: 1 });
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    // The worst is drawn last, so that it shows where cycles share a pixel.
    for (const [index, [letter]] of [...legend.entries()].reverse()) {
      pen.fillStyle = colour(index);
      for (let at = letters.indexOf(letter); at >= 0; at = letters.indexOf(letter, at + 1)) {
        pen.fillRect(Math.floor((at * canvas.width) / cycles), 0, 1, 1);
      }
    }
    canvas.onmousemove = ({ offsetX }) => {
      const at = Math.floor((offsetX * cycles) / canvas.clientWidth);
      const meaning = legend.find(([letter]) => letter === letters[at])?.[1] ?? "not tried";
      readout.textContent = `${flop}, cycle ${first_cycle + at}: ${meaning}`;
    };
    return [h("span", flop), canvas];
  });
  const key = legend.flatMap(([, meaning], index) => [styled(h("span.swatch"), { background: colour(index) }), meaning]);
  return h("div", h("h3", "Faults, by flop and cycle"), h("div.row", key), readout, grid);
}

/** @param {Waveform} waveform */
function drawWaveform({ first_cycle, failing_cycle, signals }) {
  const cycles = signals.reduce((most, [, values]) => Math.max(most, values.length), 0);
  const numbers = Array.from({ length: cycles }, (_, index) => first_cycle + index);
  const head = h("tr", h("th", "cycle"), numbers.map((cycle) => h(cycle === failing_cycle ? "td.failing" : "td.faint", `${cycle}`)));
  const rows = signals.map(([name, values]) => {
    const isBit = values.every((value) => value === "0" || value === "1");
    const cells = stretches(values).map(({ value, length }) => {
      const cell = isBit ? h(value === "1" ? "td.high" : "td.low") : h("td.bus", value);
      return Object.assign(cell, { colSpan: length, title: value });
    });
    return h("tr", h("th", name), cells);
  });
  return h("div.scroll", h("table.wave", head, rows));
}
