// A task: its subtasks, attempts, landings and spend.

import type { VNode } from "preact";
import { type Page, path, post, type Subtask, steerTask, type Task, type Waiting } from "./api";
import { LandingQueue, Timeline, useAttempts } from "./attempts";
import { Dependencies } from "./graph";
import { Progress } from "./home";
import { keyOf, WaitingCard } from "./inbox";
import { useLive, useTitle } from "./live";
import { Ago, Badge, Facts, Form, Missing, Section, Some } from "./parts";
import { agentsOf, compact, cost, count, dollars, sentence, subtaskState, taskState } from "./words";

export function canRetry(row: Subtask): boolean {
  const isOver = !!row.ended && row.state !== "completed" && row.reason?.code !== "removed";
  return isOver || row.state === "stuck" || row.state === "unknown";
}

export function TaskView({ id }: { id: string }): VNode {
  const loaded = useLive<Task>(path`/tasks/${id}`);
  useTitle(id);
  return loaded.data ? <Loaded task={loaded.data} /> : <Missing loaded={loaded} />;
}

function Loaded({ task }: { task: Task }): VNode {
  const attempts = useAttempts(task);
  const to = (verb: string) => path`/tasks/${task.task}/${verb}`;
  return (
    <>
      <header class="view-head">
        <div>
          <h1>
            {task.task} <Badge state={taskState(task)} />
          </h1>
          <Facts
            of={[
              task.branch && `Lands on ${task.branch}`,
              cost(task.usage),
              task.ended ? (
                <>
                  ended <Ago time={task.ended} />
                </>
              ) : (
                task.started && (
                  <>
                    started <Ago time={task.started} />
                  </>
                )
              ),
            ]}
          />
        </div>
        <Form
          actions={[
            task.subtasks.some((row) => canRetry(row) && row.state !== "unknown") && {
              label: "Retry what failed",
              run: () => steerTask(to("retry")),
            },
            !task.ended && {
              label: "Cancel the task",
              look: "danger",
              confirm: "Stop all its agents? Their work so far is kept.",
              run: () => post(to("cancel")),
            },
          ]}
        />
      </header>
      <Progress subtasks={task.subtasks} />
      {task.budget && <Budget balance={task.budget} />}
      <NeedsYou task={task} />
      <Section title="Subtasks">
        <Dependencies task={task} />
        <div class="card rows">
          <Some of={task.subtasks}>{(row) => <SubtaskRow key={row.id} task={task.task} row={row} />}</Some>
        </div>
      </Section>
      {!attempts.data && <Missing loaded={attempts} />}
      {!!attempts.data?.items.length && (
        <Section title="Timeline">
          <Timeline task={task.task} attempts={attempts.data.items} />
        </Section>
      )}
      {attempts.data && task.check && (
        <Section title="Landing queue" aside={<code class="muted clipped">{task.check}</code>}>
          <LandingQueue attempts={attempts.data.items} />
        </Section>
      )}
    </>
  );
}

function NeedsYou({ task }: { task: Task }): VNode | null {
  const sessions = new Set(task.subtasks.flatMap(agentsOf).map(({ session }) => session));
  const isOurs = (item: Waiting) => item.task === task.task || (!!item.session && sessions.has(item.session));
  const waiting = useLive<Page<Waiting>>("/inbox?limit=1000").data?.items.filter(isOurs);
  if (!waiting?.length) return null;
  return (
    <Section title="Needs you">
      <Some of={waiting}>{(item) => <WaitingCard key={keyOf(item)} item={item} />}</Some>
    </Section>
  );
}

function Budget({ balance: { budget, spent, until } }: { balance: NonNullable<Task["budget"]> }): VNode {
  const meter = (value: number, most: number, words: string) => (
    <label class="meter">
      <meter value={value} max={most} high={0.9 * most} optimum={0} />
      Budget: {words}
    </label>
  );
  const { tokens, cost } = budget;
  return (
    <Facts
      of={[
        typeof tokens === "number" &&
          meter(spent.tokens, tokens, `${compact(spent.tokens)} of ${compact(tokens)} tokens`),
        typeof cost === "number" && meter(spent.cost, cost, `${dollars(spent.cost)} of ${dollars(cost)}`),
        until && `may run until ${new Date(until).toLocaleString()}`,
      ]}
    />
  );
}

function SubtaskRow({ task, row }: { task: string; row: Subtask }): VNode {
  return (
    <a class="row" href={path`/tasks/${task}/subtasks/${row.id}`}>
      <div>
        <strong>{row.title ?? row.id}</strong>
        {row.note && <span class="clipped">{sentence(row.note.split("\n", 1)[0] ?? "")}</span>}
        <Facts
          of={[
            row.title && row.id,
            row.candidates ? count(row.candidates.length, "candidate") : row.host,
            row.attempt > 1 && `attempt ${row.attempt}`,
            row.changed.length > 0 && count(row.changed.length, "file"),
            cost(row.usage),
          ]}
        />
      </div>
      <Badge state={subtaskState(row)} />
    </a>
  );
}
