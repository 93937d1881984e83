// For the benchmark: opens a view, and prints the time until a selector matches and the longest time
// for which the page could not answer, in milliseconds. Its arguments are the link, a path and the selector.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const [link, path, selector] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: execFileSync("which", ["chromium"]).toString().trim() });
const page = await browser.newPage();
await page.goto(link);
await page.addInitScript(() => {
  window.longest = 0;
  const note = (frames) => {
    window.longest = Math.max(window.longest, ...frames.getEntries().map(({ duration }) => duration));
  };
  new PerformanceObserver(note).observe({ type: "long-animation-frame", buffered: true });
});
await page.goto(new URL(path, link).href);
await page.locator(selector).first().waitFor();
const shown = await page.evaluate("performance.now()");
for (const distance of [-5000, 20_000, 100_000]) {
  await page.mouse.wheel(0, distance);
  await page.waitForTimeout(500);
}
console.log(JSON.stringify([shown, await page.evaluate("window.longest")]));
await browser.close();
