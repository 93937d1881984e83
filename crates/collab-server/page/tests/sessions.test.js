import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { HOSTILE, inBrowser } from "./rig.js";

for (const host of ["claude", "codex"]) {
  inBrowser(`a session on ${host} is started, answered, steered and stopped`, async (it) => {
    const { page, see, state, press, cwd } = it;
    await see("Nothing has run yet");
    await page.getByRole("link", { name: "Start a session" }).click();
    await page.getByLabel("Prompt").fill("@@run echo hello | tee made");
    await page.getByLabel("Agent").selectOption(host);
    await page.getByLabel("Folder").fill("/nowhere");
    await press("Start the session");
    await see("/nowhere", page.getByRole("alert"));
    await page.getByLabel("Folder").fill(cwd);
    await press("Start the session");
    await see("wants to run a command");
    await see("echo hello | tee made", page.getByRole("article"));
    if (host === "codex") await see("outside the sandbox");

    // It can be answered from Home, by keyboard.
    await page.getByRole("link", { name: "collab" }).click();
    await see("1 thing needs you");
    await page.getByLabel("Reason").press("Enter");
    await page.keyboard.press("Tab");
    assert.ok(!existsSync(`${cwd}/made`));
    await page.keyboard.press("Enter");
    await see("Nothing needs you");
    await page.getByRole("region", { name: "Ended" }).getByRole("link").click();
    await page.locator("summary", { hasText: "tee made" }).click();
    await see("hello", page.locator("details pre").last());
    assert.ok(existsSync(`${cwd}/made`));

    const say = async (text, button) => {
      await page.getByLabel("Message").fill(text);
      await press(button);
      await page.waitForFunction(() => document.querySelector("textarea").value === "");
    };
    await say("@@run touch refused", "Send");
    await page.getByLabel("Reason").fill("not today");
    await press("Decline");
    await see("Declined");
    await state("Completed");
    assert.ok(!existsSync(`${cwd}/refused`));

    await say("@@hold on", "Send");
    await state("Working");
    await press("Interrupt");
    await state("Interrupted");
    await say("@@hold again", "Send");
    await say("and be quick", "Steer");
    await see("and be quick", page.getByRole("log"));
    await press("Stop");
    await page.getByRole("button", { name: "Stop" }).waitFor({ state: "detached" });
    assert.equal(it.collab("status", "last").last_stop.stopped, true);
  });
}

inBrowser("a question is answered, and a change shows its diff", async ({ page, see, press, collab }) => {
  const options = ["red", "blue"].map((label) => ({ label, description: "" }));
  const questions = [{ question: "Which colour?", header: "c", options, multiSelect: false }];
  const asks = `@@tool AskUserQuestion ${JSON.stringify({ questions })}`;
  collab("run", "--host", "claude", "--name", "asks", "--detach", asks);
  await page.getByRole("radio", { name: "blue" }).check();
  await press("Answer");
  await see("Nothing needs you");
  assert.match(collab("wait", "asks").text, /blue/);

  collab("send", "asks", "--detach", "@@patch notes a new line");
  await see("+a new line");
  await press("End the turn");
  await see("Interrupted");
});

inBrowser("an agent's text stays text", async ({ page, see, open, collab }) => {
  const markdown = `**bold** ${HOSTILE} ![x](/icon.svg) [a](javascript:hacked=1) [b](/api/v1/inbox) \`${HOSTILE}\``;
  const { session } = collab("run", "--host", "claude", `@@say ${markdown}`);
  await see("Ended");
  assert.equal(await page.locator("main img, main script").count(), 0);
  await open(`/sessions/${session}`);
  await see("bold", page.locator(".markdown strong"));
  await see(HOSTILE, page.locator(".markdown"));
  collab("send", session, "--detach", `@@run touch '${HOSTILE}\u202e'`);
  await see(`${HOSTILE}⟨U+202E⟩`, page.getByRole("article"));
  assert.equal(await page.locator("main img, main script, .markdown a").count(), 0);
});

inBrowser("the page says that the server is gone, and catches up", async (it) => {
  const { page, see, open, collab, kill, serve, cwd } = it;
  const { session } = collab("run", "--host", "codex", "@@say before");
  await open(`/sessions/${session}`);
  await see("Turn completed");
  await kill();
  await see("Disconnected");
  collab("send", session, "@@say meanwhile");
  await serve("--token-file", `${cwd}.token`);
  await page.getByText("Turn completed").nth(1).waitFor();
  assert.deepEqual(await page.locator(".markdown").allInnerTexts(), ["before", "meanwhile"]);
  await page.getByText("Disconnected").waitFor({ state: "detached" });

  await kill();
  const { read_url } = await serve();
  await see("has a new token");
  await page.reload();
  await see("This page needs its link");
  await page.goto(read_url);
  await see("Read only");
  await page.getByRole("region", { name: "Ended" }).getByRole("link").click();
  await see("meanwhile", page.getByRole("log"));
  assert.equal(await page.locator("form").count(), 0);
  await open("/sessions/nobody");
  await see("no session", page.getByRole("alert"));
});

inBrowser("a turn that lost its worker is recovered", async ({ see, press, collab }) => {
  const { session } = collab("run", "--host", "codex", "--detach", "@@run touch made");
  await see("wants to run a command");
  process.kill(collab("status", session).worker_pid, "SIGKILL");
  await press("Recover");
  await see("Nothing needs you");
  await see("Ended");
});
