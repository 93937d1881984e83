// A server and a browser for each test. The Rust tests run these files inside a seal, where the real
// hosts reach only a scripted model, and give the command's path in COLLAB.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

assert.ok(process.env.COLLAB, "run these with `cargo test --test it serve::`");
const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

export const HOSTILE = `<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>`;

/** Each test has its own repository, store and server. None may break the content security policy. */
export function inBrowser(name, body) {
  test(name, async () => {
    const cwd = mkdtempSync(join(process.env.HOME, "project-"));
    const options = { cwd, env: { ...process.env, COLLAB_STORE: `${cwd}.db` } };
    const run = (program, ...args) => execFileSync(program, args, options).toString();
    const write = (file, text) => writeFileSync(join(cwd, file), text);
    write("test.sh", "echo checked $(ls); test ! -e broken");
    run("sh", "-c", "git init -q && git add . && git commit -qm Start");

    let [server, address] = [undefined, "127.0.0.1:0"];
    const serve = async (...args) => {
      server = spawn(process.env.COLLAB, ["--json", "serve", "--listen", address, ...args], options);
      const serving = JSON.parse((await once(createInterface(server.stdout), "line"))[0]);
      address = serving.address;
      return serving;
    };
    const kill = async () => server.kill("SIGKILL") && (await once(server, "exit"));
    const serving = await serve("--token-file", `${cwd}.token`);

    const page = await browser.newPage();
    const faults = [];
    page.setDefaultTimeout(90_000);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
    page.on("request", (request) => request.url().startsWith(`http://${address}/`) || faults.push(request.url()));
    page.on("dialog", (dialog) => dialog.accept());
    try {
      await page.goto(serving.url);
      await body({
        page,
        serving,
        cwd,
        run,
        write,
        serve,
        kill,
        collab: (...args) =>
          JSON.parse(
            run(process.env.COLLAB, "--json", ...args)
              .trim()
              .split("\n")
              .at(-1),
          ),
        open: (path) => page.goto(`http://${address}${path}`),
        see: (text, within = page) => within.getByText(text).first().waitFor(),
        state: (words) => page.locator("h1 .badge", { hasText: words }).waitFor(),
        press: (name, within = page) => within.getByRole("button", { name, exact: true }).click(),
      });
      assert.deepEqual([faults, await page.evaluate("window.hacked")], [[], undefined]);
    } catch (error) {
      throw new Error(`${error.stack}\n${faults}\nThe page shows:\n${(await page.innerText("body")).slice(0, 4000)}`);
    } finally {
      await page.close();
      await kill();
    }
  });
}
