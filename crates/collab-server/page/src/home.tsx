// Home: what needs you, what is working, and what has ended.

import type { VNode } from "preact";
import { type Page, path, type Session, type Subtask, type Task, type Waiting } from "./api";
import { keyOf, WaitingCard } from "./inbox";
import { useCanAct, useLive, useTitle } from "./live";
import { Ago, Badge, Facts, Missing, Problem, Section, Some } from "./parts";
import { cost, sessionState, sessionTitle, subtaskState, taskState } from "./words";

const DAY = 24 * 3600 * 1000;

export function Home({ query }: { query: URLSearchParams }): VNode {
  const from = (list: string) => (query.has(list) ? path`&next=${query.get(list) ?? ""}` : "");
  const inbox = useLive<Page<Waiting>>("/inbox?limit=1000");
  const tasks = useLive<Page<Task>>(`/tasks?limit=10${from("tasks")}`);
  const sessions = useLive<Page<Session>>(`/sessions?limit=100${from("sessions")}`);
  const waiting = inbox.data?.items ?? [];
  useTitle(waiting.length ? `(${waiting.length}) Home` : "Home");
  if (!inbox.data || !tasks.data || !sessions.data) {
    return <Missing loaded={[inbox, tasks, sessions].find(({ error }) => error) ?? {}} />;
  }
  const problems = new Set(
    [inbox, tasks, sessions].flatMap(({ data }) => data?.problems.map((it) => it.message) ?? []),
  );
  if (tasks.data.items.length + sessions.data.items.length + problems.size === 0) return <Welcome />;

  const rows = [
    ...tasks.data.items.map((task) => ({
      isOpen: task.state === "running" || task.state === "needs_input",
      time: task.ended ?? task.started ?? "",
      row: <TaskRow key={task.task} task={task} />,
    })),
    ...sessions.data.items
      .filter(({ settings }) => !settings.task)
      .map((session) => ({
        isOpen: !["idle", "disconnected"].includes(session.phase),
        time: session.updated,
        row: <SessionRow key={session.session} session={session} />,
      })),
  ];
  // What works keeps its place, and does not jump about with each event.
  const working = rows.filter(({ isOpen }) => isOpen);
  const ended = rows.filter(({ isOpen }) => !isOpen).sort((a, b) => b.time.localeCompare(a.time));
  const isRecent = ({ ended }: Task) => !ended || Date.now() - Date.parse(ended) < DAY;
  const subtasks = tasks.data.items.filter(isRecent).flatMap(({ subtasks }) => subtasks);
  // A list that has no more pages goes on from 0, where there is nothing.
  const older = path`/?tasks=${tasks.data.next ?? 0}&sessions=${sessions.data.next ?? 0}`;
  return (
    <>
      <h1>
        {waiting.length
          ? `${waiting.length} ${waiting.length === 1 ? "thing needs" : "things need"} you`
          : "Nothing needs you"}
      </h1>
      {subtasks.length > 0 && <Progress subtasks={subtasks} />}
      {[...problems].map((message) => (
        <Problem key={message} message={message} />
      ))}
      <div class="home">
        {waiting.length > 0 && (
          <Section title="Needs you">
            <Some of={waiting}>{(item) => <WaitingCard key={keyOf(item)} item={item} />}</Some>
          </Section>
        )}
        <div class="stack">
          {working.length > 0 && (
            <Section title="Working">
              <div class="card rows">{working.map(({ row }) => row)}</div>
            </Section>
          )}
          {ended.length > 0 && (
            <Section title="Ended">
              <div class="card rows">{ended.map(({ row }) => row)}</div>
            </Section>
          )}
          {(tasks.data.next ?? sessions.data.next) !== null && <a href={older}>Older work</a>}
        </div>
      </div>
    </>
  );
}

function Welcome(): VNode {
  return (
    <div class="welcome stack">
      <h1>Nothing has run yet</h1>
      <p>Give an agent one prompt, or hand over a plan of subtasks. Whatever they do shows up here.</p>
      {useCanAct() && (
        <div class="buttons">
          <a class="button primary" href="/new">
            Start a session
          </a>
          <a class="button" href="/new?plan">
            Run a plan
          </a>
        </div>
      )}
      <p>In a terminal, in your repository:</p>
      <pre>{"collab task new\ncollab task run plan.toml"}</pre>
    </div>
  );
}

/** How many subtasks are in each state, as words and as a bar. */
export function Progress({ subtasks }: { subtasks: Subtask[] }): VNode {
  const order = ["good", "bad", "ask", "busy", "calm"];
  const groups = new Map<string, { tone: string; size: number }>();
  for (const [words, tone] of subtasks.map(subtaskState).sort((a, b) => order.indexOf(a[1]) - order.indexOf(b[1]))) {
    groups.set(words, { tone, size: (groups.get(words)?.size ?? 0) + 1 });
  }
  const phrase = (words: string, size: number) =>
    size > 1 && words === "Needs you" ? "need you" : words.toLowerCase();
  return (
    <div class="progress">
      <div class="bar">
        {[...groups].map(([words, { tone, size }]) => (
          <span key={words} class={tone} style={{ flexGrow: size }} />
        ))}
      </div>
      <span>{[...groups].map(([words, { size }]) => `${size} ${phrase(words, size)}`).join(", ")}</span>
    </div>
  );
}

function TaskRow({ task }: { task: Task }): VNode {
  const time = task.ended ?? task.started;
  return (
    <a class="row" href={path`/tasks/${task.task}`}>
      <div>
        <strong>{task.task}</strong>
        <Progress subtasks={task.subtasks} />
        <Facts of={[task.branch ? `Lands on ${task.branch}` : "Task", cost(task.usage), time && <Ago time={time} />]} />
      </div>
      <Badge state={taskState(task)} />
    </a>
  );
}

function SessionRow({ session }: { session: Session }): VNode {
  const folder = session.cwd.split("/").at(-1);
  return (
    <a class="row" href={path`/sessions/${session.session}`}>
      <div>
        <strong>{sessionTitle(session)}</strong>
        <Facts of={[`${session.host} in ${folder}`, cost(session.usage), <Ago key="time" time={session.updated} />]} />
      </div>
      <Badge state={sessionState(session)} />
    </a>
  );
}
