// Starting a session, or running a plan.

import type { VNode } from "preact";
import { useContext, useRef } from "preact/hooks";
import { type About, type Entry, path, post, type Task } from "./api";
import { navigate, Server, useTitle } from "./live";
import { Form, field, Missing } from "./parts";

/** Posts a prompt under a key, so that a second try after a lost answer does not run it twice. */
export function usePromptKey(): (to: string, body: object) => Promise<Entry> {
  const unanswered = useRef<{ request: string; key: string }>();
  return async (to, body) => {
    const request = JSON.stringify([to, body]);
    if (unanswered.current?.request !== request) unanswered.current = { request, key: crypto.randomUUID() };
    const entry = await post<Entry>(to, body, unanswered.current.key);
    unanswered.current = undefined;
    return entry;
  };
}

export function NewView({ isPlan }: { isPlan: boolean }): VNode {
  const server = useContext(Server);
  useTitle("New work");
  if (!server) return <Missing loaded={{}} />;
  if (server.read_only) return <p class="empty">This link can only read.</p>;
  return (
    <div class="session">
      <h1>New work</h1>
      <nav class="tabs" aria-label="Kind of work">
        <a href="/new" aria-current={!isPlan && "page"}>
          One prompt
        </a>
        <a href="/new?plan" aria-current={isPlan && "page"}>
          A plan
        </a>
      </nav>
      {isPlan ? <NewPlan server={server} /> : <NewSession server={server} />}
    </div>
  );
}

function NewSession({ server }: { server: About }): VNode {
  const withKey = usePromptKey();
  const start = async (fields: FormData) => {
    const [host, cwd, name] = ["host", "cwd", "name"].map((name) => field(fields, name)?.trim());
    const started = await withKey("/sessions", { host, cwd, name, prompt: field(fields, "prompt") ?? "" });
    navigate(path`/sessions/${started.session}`);
  };
  return (
    <Form actions={[{ label: "Start the session", look: "primary", run: start }]}>
      <label>
        Prompt
        <textarea name="prompt" rows={6} placeholder="What should the agent do?" required />
      </label>
      <div class="columns">
        <label>
          Agent
          <select name="host">
            {server.hosts
              .toSorted((a, b) => +(b === server.default_host) - +(a === server.default_host))
              .map((host) => (
                <option key={host}>{host}</option>
              ))}
          </select>
        </label>
        <label>
          Name (optional)
          <input name="name" autocapitalize="off" />
        </label>
      </div>
      <Folder server={server} />
    </Form>
  );
}

function NewPlan({ server }: { server: About }): VNode {
  const run = async (fields: FormData) => {
    const [file, plan, cwd] = [field(fields, "path")?.trim(), field(fields, "plan"), field(fields, "cwd")?.trim()];
    const task = await post<Task>("/tasks", { path: file ?? (plan ? undefined : "plan.toml"), plan, cwd });
    navigate(path`/tasks/${task.task}`);
  };
  return (
    <Form actions={[{ label: "Run the plan", look: "primary", run }]}>
      <Folder server={server} />
      <label>
        Plan file
        <input name="path" placeholder="plan.toml" autocapitalize="off" />
      </label>
      <label>
        Or the plan’s text
        <textarea
          name="plan"
          class="code"
          rows={10}
          spellcheck={false}
          placeholder={'id = "night"\n\n[[subtask]]\n…'}
        />
      </label>
    </Form>
  );
}

function Folder({ server }: { server: About }): VNode {
  return (
    <label>
      Folder
      <input name="cwd" defaultValue={server.cwd} autocapitalize="off" />
    </label>
  );
}
