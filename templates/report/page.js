// The list of checks. Text reaches the page only as text nodes, through `h`.

/** @type {Data} */
const data = JSON.parse(byId("data").textContent);
/** @type {Group[]} */
const GROUPS = ["failed", "accepted", "passed", "skipped"];
/** How many failed checks start open. */
const OPENED = 5;

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * An element, from `TAG` or `TAG.CLASS.CLASS`.
 * @param {string} selector
 * @param {Child[]} children
 */
function h(selector, ...children) {
  const [tag = "", ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * Fills `parent` with items a page at a time, so that the page stays quick with any number.
 * @template T
 * @param {HTMLElement} parent
 * @param {T[]} items
 * @param {number} size
 * @param {(item: T) => HTMLElement | HTMLElement[]} draw
 */
function paged(parent, items, size, draw) {
  const more = h("button.more");
  let shown = 0;
  const extend = () => {
    parent.append(...items.slice(shown, (shown += size)).flatMap(draw));
    more.textContent = `Show more (${items.length - shown} left)`;
    more.hidden = shown >= items.length;
  };
  more.onclick = extend;
  extend();
  return h("div", h("div.scroll", parent), more);
}

/**
 * A row that draws its body when it is first opened.
 * @param {Group} group
 * @param {Child[]} summary
 * @param {() => Child[]} body
 * @param {boolean} open
 */
function fold(group, summary, body, open) {
  const details = /** @type {HTMLDetailsElement} */ (h(`details.check.${group}`, h("summary", ...summary)));
  const draw = () => details.open && details.children.length === 1 && details.append(h("div.body", ...body()));
  details.open = open;
  details.ontoggle = draw;
  draw();
  return details;
}

/** @param {Check} check @returns {Group} */
function groupOf(check) {
  if (!check.ok) return "failed";
  return check.accepted ? "accepted" : check.verdict === "skipped" ? "skipped" : "passed";
}

/** @param {Site} site */
function place({ file, line }) {
  return file ? (line ? `${file}:${line}` : file) : "";
}

/** @param {Site} site @param {string} remark */
function excerpt(site, remark) {
  const { first_line = 0, lines = [] } = site.source ?? {};
  const said = remark && h("div.remark", remark);
  const rows = lines.flatMap((text, index) => {
    const hit = first_line + index === site.line;
    return [h(hit ? "div.hit" : "div", h("span.number", `${first_line + index}`), text), hit && said];
  });
  return (site.file || said) && h("div.source", h("div.place", place(site)), rows.length ? rows : said);
}

/** @param {string[] | undefined} notes */
function remarks(notes) {
  return !!notes?.length && h("ul", notes.map((note) => h("li", note)));
}

/** @param {Check} check @param {Finding} finding */
function drawFinding(check, finding) {
  const frames = (finding.frames ?? []).map((frame, index, all) => {
    const verb = index === 0 ? "in" : all[index - 1]?.inlined ? "inlined into" : "called from";
    return h("tr", h("th", verb), h("td", frame.function, " ", h("span.faint", place(frame))));
  });
  const tags = [finding.kind, finding.speculative && "speculative", finding.accepted && "accepted"];
  return h(
    `article.finding.${finding.accepted || check.ok ? "accepted" : "failed"}`,
    h("h3", tags.flatMap((tag) => (tag ? [h("span.badge", tag), " "] : [])), finding.message),
    frames.length === 0 && h("p.mono", finding.subject),
    excerpt(finding, finding.detail),
    (finding.labels ?? []).map((label) => excerpt(label, label.text)),
    (finding.exhibits ?? []).map(drawExhibit),
    frames.length > 0 && h("table", frames),
    remarks(finding.notes),
    finding.help && h("pre", finding.help),
  );
}

/** @param {Check} check @param {boolean} open */
function drawCheck(check, open) {
  const time = check.seconds < 1 ? `${Math.round(check.seconds * 1000)} ms` : `${check.seconds.toFixed(1)} s`;
  const summary = [h("span.name", check.name), h("span.badge", check.result), h("span.time.faint", time)];
  const setting = Object.entries(check.setting).map((pair) => pair.join(" "));
  const body = () => [
    check.complaint && h("p", check.complaint),
    (check.labels ?? []).map((label) => excerpt(label, label.text)),
    check.baseline_diff && [h("p", "It differs from leak-baseline.toml:"), h("pre", check.baseline_diff)],
    check.bits && drawInterval(check.bits, Number(check.setting["max-bits"])),
    (check.exhibits ?? []).filter((exhibit) => exhibit.type !== "registers").map(drawExhibit),
    paged(h("div"), check.findings, 20, (finding) => drawFinding(check, finding)),
    remarks(check.notes),
    h("p.faint", [place(check.declared), ...setting].filter(Boolean).join(" · ")),
  ];
  return fold(groupOf(check), summary, body, open);
}

function start() {
  const search = /** @type {HTMLInputElement} */ (byId("search"));
  const grouped = Map.groupBy(data.checks, groupOf);
  const entries = GROUPS.flatMap((group) => grouped.get(group) ?? []).map((check) => {
    const words = [check.name, check.result, ...check.findings.flatMap((f) => [f.subject, place(f)])];
    return { check, text: words.join("\n").toLowerCase() };
  });
  let chosen = "all";

  const list = () => {
    const words = search.value.toLowerCase().split(" ");
    const matching = entries
      .filter(({ check, text }) => ["all", groupOf(check)].includes(chosen) && words.every((w) => text.includes(w)))
      .map(({ check }) => check);
    const opened = matching.length === 1 ? matching : matching.filter((check) => !check.ok).slice(0, OPENED);
    const rows = paged(h("div"), matching, 500, (check) => drawCheck(check, opened.includes(check)));
    byId("checks").replaceChildren(matching.length ? rows : h("p.faint", "No check matches."));
    for (const button of byId("groups").children) button.ariaPressed = `${button.classList.contains(chosen)}`;
  };
  /** @type {[string, Check[]][]} */
  const groups = [["all", data.checks], ...GROUPS.map((group) => /** @type {[string, Check[]]} */ ([group, grouped.get(group) ?? []]))];
  for (const [group, checks] of groups.filter(([, checks]) => checks.length)) {
    const button = h(`button.${group}`, `${checks.length} ${group === "all" ? "in all" : group}`);
    button.onclick = () => ((chosen = group), list());
    byId("groups").append(button);
  }
  // The address keeps the filter, so that a link can name a check.
  const follow = () => ((search.value = new URLSearchParams(location.hash.slice(1)).get("find") ?? ""), list());
  addEventListener("hashchange", () => (follow(), byId("checks").scrollIntoView()));
  search.oninput = () => (history.replaceState(null, "", linkTo(search.value)), list());

  const failed = grouped.get("failed")?.length;
  const total = `${data.checks.length} check${data.checks.length === 1 ? "" : "s"}`;
  document.title = byId("title").textContent = `cargo-leak: ${failed ?? "none"} of ${total} failed`;
  byId("about").textContent = data.about;
  byId("blocks").append(...drawBlocks(data.checks));
  follow();
}

/** @param {string} text */
function linkTo(text) {
  return `#${new URLSearchParams({ find: text })}`;
}

start();
