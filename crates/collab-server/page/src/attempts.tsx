// A task's attempts: on a timeline, and as they went through the landing queue.

import type { VNode } from "preact";
import { type Attempt, type Page, path, type Task } from "./api";
import { type Loaded, useLoaded, useNow } from "./live";
import { Badge, Fold, Output, Some } from "./parts";
import { agentsOf, duration, type State } from "./words";

/** Reading all attempts is costly, so it is done only when one of them has moved on. */
export function useAttempts(task: Task): Loaded<Page<Attempt>> {
  const stages = task.subtasks.flatMap(agentsOf).map((it) => [it.attempt, it.state, it.checking, it.reason?.code]);
  return useLoaded(path`/tasks/${task.task}/attempts`, stages.join());
}

export function attemptState({ outcome, code, commit, queued }: Attempt): State {
  if (commit) return ["Landed", "good"];
  if (!outcome) return [queued ? "Landing" : "Open", "busy"];
  if (outcome === "completed") return ["Completed", "good"];
  if (code === "outdone") return ["Not chosen", "calm"];
  if (outcome === "cancelled") return ["Cancelled", "calm"];
  if (code === "conflict") return ["Conflict", "bad"];
  if (code === "rejected") return ["Rejected", "bad"];
  if (code === "check_failed" || code === "land_check_failed") return ["Check failed", "bad"];
  return outcome === "failed" ? ["Failed", "bad"] : ["Put off", "calm"];
}

export function Timeline({ task, attempts }: { task: string; attempts: Attempt[] }): VNode {
  const now = useNow(2);
  const endOf = ({ ended }: Attempt) => (ended ? Date.parse(ended) : now);
  const start = Date.parse(attempts[0]?.opened ?? "");
  const length = Math.max(1, attempts.reduce((latest, it) => Math.max(latest, endOf(it)), start) - start);
  const lanes = new Map<string, Attempt[]>();
  for (const attempt of attempts) lanes.set(attempt.subtask, [...(lanes.get(attempt.subtask) ?? []), attempt]);

  const bar = (attempt: Attempt) => {
    const [opened, end, [words, tone]] = [Date.parse(attempt.opened), endOf(attempt), attemptState(attempt)];
    const done = attempt.checking ?? attempt.judging ?? attempt.queued;
    const label = `Attempt ${attempt.number} of ${attempt.subtask}: ${words.toLowerCase()}, ${duration(end - opened)}`;
    return (
      <a
        key={attempt.number}
        class={`attempt ${tone}`}
        style={{ left: `${(100 * (opened - start)) / length}%`, width: `${(100 * (end - opened)) / length}%` }}
        href={attempt.session ? path`/sessions/${attempt.session}` : path`/tasks/${task}/subtasks/${attempt.subtask}`}
        title={label}
        aria-label={label}
      >
        <span style={{ width: done ? `${(100 * (Date.parse(done) - opened)) / (end - opened)}%` : "100%" }} />
      </a>
    );
  };
  return (
    <div class="card timeline">
      <Some of={[...lanes]}>
        {([subtask, attempts]) => (
          <div key={subtask} class="lane">
            <a href={path`/tasks/${task}/subtasks/${subtask}`}>{subtask}</a>
            <div>{attempts.map(bar)}</div>
          </div>
        )}
      </Some>
      <div class="lane muted">
        <span />
        <div class="axis">
          <span>{new Date(start).toLocaleTimeString([], { timeStyle: "short" })}</span>
          <span>{duration(length)} later</span>
        </div>
      </div>
      <p class="muted">Each bar is an attempt. Its pale part is the time for checks, verdicts and landing.</p>
    </div>
  );
}

export function LandingQueue({ attempts }: { attempts: Attempt[] }): VNode {
  const queued = attempts
    .filter(({ queued }) => queued)
    .sort((a, b) => Date.parse(a.queued ?? "") - Date.parse(b.queued ?? ""));
  if (queued.length === 0) return <p class="empty">No work has reached the queue yet.</p>;
  const summary = (attempt: Attempt) => (
    <>
      <strong>{attempt.subtask}</strong>
      <span class="muted">attempt {attempt.number}</span>
      {attempt.commit && <code class="muted">{attempt.commit.slice(0, 8)}</code>}
      <Badge state={attemptState(attempt)} />
    </>
  );
  return (
    <div class="card rows">
      <Some of={queued}>
        {(attempt) => (
          <Fold key={`${attempt.number} ${attempt.subtask}`} summary={summary(attempt)}>
            <Output text={attempt.check_output ?? attempt.text ?? "It waits for its check."} />
          </Fold>
        )}
      </Some>
    </div>
  );
}
