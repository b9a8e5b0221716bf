// The HTML report, in headless Chromium: CHROMIUM, or else `chromium` on the PATH.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { convert, sample } from "./runner.js";

const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-quic"], timeout: 0 });
after(() => browser.close());

/** Opens a report's page, and fails the test if it throws or asks for anything else. */
async function open(t, report, colorScheme = "light") {
  const page = await browser.newPage({ colorScheme, offline: true });
  page.setDefaultTimeout(300_000);
  const url = pathToFileURL(convert(report, "html", "page.html")).href;
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => problems.push(message.text()));
  page.on("request", (request) => request.url() === url || problems.push(request.url()));
  t.after(() => assert.deepEqual(problems, []));
  await page.goto(url);
  return page;
}

const names = (page) => page.locator("#checks .name").allTextContents();

test("failures come first, with their source and their two runs", async (t) => {
  const page = await open(t, sample);
  assert.equal(await page.title(), "cargo-leak: 5 of 9 checks failed");
  const first = page.locator("#checks .check").first();
  assert.equal(await first.locator(".hit").textContent(), "12        if a != b {");
  assert.deepEqual(await first.locator("mark").allTextContents(), ["0", "1", "taken", "not taken"]);
});

test("buttons, the search box and links filter the checks", async (t) => {
  const page = await open(t, sample);
  await page.getByRole("button", { name: "1 accepted" }).click();
  assert.deepEqual(await names(page), ["aead::tests::sbox::cache-misses"]);
  assert.match(await page.locator(".interval").textContent(), /At least 4.25 bits leak, and at most 6; .* 4\./);
  assert.equal(await page.locator(".bars tr").count(), 5);
  await page.getByRole("button", { name: "9 in all" }).click();
  await page.getByRole("searchbox").fill("TAG.RS");
  assert.deepEqual(await names(page), ["aead::tests::open::constant-time"]);
  await page.getByRole("link", { name: "secret-readback: violated" }).click();
  await page.waitForFunction(() => document.querySelector("#checks .name").textContent.endsWith("KEY0"));
});

test("hardware has a register map, a fault map and a waveform", async (t) => {
  const page = await open(t, sample);
  const fields = await page.locator(".fields > span").evaluateAll((all) => all.map((box) => box.className));
  assert.deepEqual(fields, ["passed", "passed", "failed", "skipped"]);
  await page.locator(".faults canvas").first().hover({ position: { x: 2, y: 5 } });
  await page.getByText("state_q[1], cycle 10: harmless").waitFor();
  assert.equal(await page.locator(".wave td.failing").textContent(), "24");
  assert.equal(await page.locator(".wave td", { hasText: "c0ffee11" }).getAttribute("colspan"), "2");
});

test("markup in names and messages stays text, here and in JUnit", async (t) => {
  const page = await open(t, sample);
  const hostile = sample.checks.find((check) => check.name.includes("<script>"));
  assert.ok((await names(page)).includes(hostile.name));
  assert.equal(await page.evaluate(() => window.hacked ?? document.querySelector("img, b")), null);

  const cases = await page.evaluate((xml) => {
    const tree = new DOMParser().parseFromString(xml, "text/xml");
    const found = [...tree.querySelectorAll("testcase, parsererror, script")];
    return found.map((node) => [node.getAttribute("name"), node.querySelector("failure, error, skipped")?.tagName]);
  }, readFileSync(convert(sample, "junit", "junit.xml"), "utf8"));
  assert.equal(cases.length, 9);
  assert.ok(cases[4][0].startsWith(hostile.name.split("\n")[0]));
  assert.deepEqual(cases.slice(0, 6).map(([, tag]) => tag ?? "ok"), ["failure", "ok", "ok", "skipped", "failure", "error"]);
});

test("it follows the light or dark setting", async (t) => {
  const background = (page) => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.equal(await background(await open(t, sample, "light")), "rgb(255, 255, 255)");
  assert.equal(await background(await open(t, sample, "dark")), "rgb(15, 18, 24)");
});

test("of 5,000 checks it draws only what is looked at", async (t) => {
  const checks = Array.from({ length: 5000 }, (_, index) => ({ ...sample.checks[0], name: `many::check_${index}` }));
  const page = await open(t, { ...sample, checks });
  assert.ok((await page.evaluate(() => document.querySelectorAll("*").length)) < 5000);
  await page.getByRole("button", { name: "Show more (4500 left)" }).click();
  assert.equal((await names(page)).length, 1000);
  await page.getByRole("searchbox").fill("check_4999");
  assert.deepEqual(await names(page), ["many::check_4999"]);
});
