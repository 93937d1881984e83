import assert from "node:assert/strict";
import { HOSTILE, inBrowser } from "./rig.js";

const HEAD = "[land]\ncheck = 'sh test.sh'\n[budget]\ntokens = 1000000\n[defaults]\nhost = 'codex'\napprove = 'all'\n";
const subtask = (id, prompt, keys = "") =>
  `[[subtask]]\nid = ${JSON.stringify(id)}\nprompt = ${JSON.stringify(prompt)}\n${keys}\n`;

inBrowser("a plan is run, read, judged and retried", async ({ page, see, state, press, run, write, cwd }) => {
  const odd = "<b>50% ?#";
  write("../work.sh", `echo 'const a = 1; ${HOSTILE}' > '<i>é.js'`);
  const plan = [
    `id = 'night'\n${HEAD}`,
    subtask(odd, `@@run sh ${cwd}/../work.sh`, `title = '${HOSTILE}'`),
    subtask(
      "bad",
      `@@run test -e ${cwd}/mended || touch broken; rm -f ${cwd}/none\n@@if broken @@run rm broken; touch good`,
    ),
    subtask(
      "pick",
      "@@run echo draft >> pick",
      `after = ['${odd}']\njudge = 'person'\ncandidates = [{}, { host = 'claude' }]`,
    ),
  ];
  await page.getByRole("link", { name: "Run a plan" }).click();
  await page.getByLabel("plan’s text").fill(`${plan.join("")}typo = 1`);
  await press("Run the plan");
  await see("typo", page.getByRole("alert"));
  await page.getByLabel("plan’s text").fill(plan.join(""));
  await press("Run the plan");

  const queue = page.getByRole("region", { name: "Landing queue" });
  await queue.locator("summary", { hasText: "Check failed" }).click();
  await see("broken test.sh", queue);
  await queue.locator("summary", { hasText: "Landed" }).click();
  await see("passed. The end of its output", queue);
  await see("of 1M tokens");
  assert.equal(await page.locator(".graph .edge").count(), 1);
  await page.getByRole("link", { name: "Attempt 1 of bad: check failed" }).click();
  await see("Turn completed");
  await page.getByRole("link", { name: "night" }).click();

  await page.locator(".graph").getByRole("link", { name: odd }).click();
  await page.reload();
  await see(HOSTILE, page.getByRole("heading"));
  await see("<i>é.js", page.locator("summary"));
  await see("const", page.locator(".line.add .hljs-keyword"));
  assert.equal(await page.locator("main img, main script, main b, main i").count(), 0);

  await page.getByRole("link", { name: "collab" }).click();
  const card = page.getByRole("article").first();
  await card.getByLabel("Comment").fill("make it **longer**");
  await press("Reject all candidates", card);
  await page.getByRole("link", { name: "Lands on" }).click();
  await page.locator(".graph").getByRole("link", { name: "pick" }).click();
  await see("longer", page.getByRole("region", { name: "Attempts" }).locator("strong"));
  const [first, second] = [1, 2].map((number) => page.getByRole("region", { name: `Candidate ${number}` }));
  await press("Accept the work", second);
  await state("Landed");
  await see("Not chosen", first);
  await see("draft", first.locator(".line.add"));
  assert.equal((await first.boundingBox()).y, (await second.boundingBox()).y);

  // By now the task has no coordinator.
  await page.getByRole("link", { name: "night" }).click();
  await state("Failed");
  await press("Retry what failed");
  await state("Completed");
  assert.equal(run("git", "rev-list", "--count", "collab/night"), "4\n");
});

inBrowser("work is resumed, cancelled and retried", async ({ page, see, state, press, write, collab }) => {
  write(
    "plan.toml",
    `id = 'held'\n${HEAD}${subtask("one", "@@hold one")}${subtask("two", "@@hold two", "host = 'claude'")}`,
  );
  await page.getByRole("link", { name: "New work" }).click();
  await page.getByRole("link", { name: "A plan", exact: true }).click();
  await press("Run the plan");
  await see("2 working");
  process.kill(collab("task", "status", "held").coordinator_pid, "SIGKILL");
  await state("Paused");
  await press("Resume");
  await state("Working");

  await page.locator(".node", { hasText: "one" }).click();
  await press("Cancel");
  await state("Cancelled");
  await press("Retry");
  await state("Working");
  await page.goBack();
  await press("Cancel the task");
  await state("Cancelled");
  assert.deepEqual(
    collab("task", "status", "held").subtasks.map(({ attempt }) => attempt),
    [2, 1],
  );
});

inBrowser("a member's question is answered, and a long diff opens", async (it) => {
  const { page, see, press, write, collab } = it;
  const asks = `@@tool mcp__collab__ask {"question": "How many?"}`;
  write("plan.toml", `id = 'team'\n${HEAD}${subtask("count", asks, "team = 'member'")}`);
  collab("task", "run", "plan.toml", "--detach");
  await see("How many?");
  await page.getByLabel("Your answer").fill("@@run seq 10000 > numbers.py");
  await press("Answer");
  await page.getByRole("link", { name: "1 landed" }).click();
  await page.locator(".node").click();
  await see("+10000");
  assert.ok((await page.locator(".line").count()) < 1000);
  await page.locator(".lines").last().scrollIntoViewIfNeeded();
  await see("9999", page.locator(".line code"));
});
