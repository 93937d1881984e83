// A subtask: its work, its candidates side by side, and what was said of each attempt.

import type { VNode } from "preact";
import { type Attempt, type Diff, type Page, path, type Ruling, type Subtask, steerTask, type Task } from "./api";
import { attemptState, useAttempts } from "./attempts";
import { QuestionForm, ReviewForm, VerdictForm } from "./decide";
import { Patch } from "./diff";
import { useLive, useLoaded, useTitle } from "./live";
import { Ago, Badge, Facts, Fold, Form, Missing, Output, Problem, Section } from "./parts";
import { canRetry } from "./task";
import { Markdown } from "./text";
import { agentsOf, cost, sentence, subtaskState } from "./words";

export function SubtaskView({ task, id }: { task: string; id: string }): VNode {
  const loaded = useLive<Task>(path`/tasks/${task}`);
  useTitle(`${task}/${id}`);
  if (!loaded.data) return <Missing loaded={loaded} />;
  const row = loaded.data.subtasks.find((row) => [row, ...agentsOf(row)].some((it) => it.id === id));
  return row ? <Loaded task={loaded.data} row={row} /> : <Problem message={`Task ${task} has no subtask ${id}.`} />;
}

function Loaded({ task, row }: { task: Task; row: Subtask }): VNode {
  const to = (verb: string) => path`/tasks/${task.task}/subtasks/${row.id}/${verb}`;
  const agents = agentsOf(row);
  const attempts = useAttempts({ ...task, subtasks: [row] }).data?.items.filter((it) =>
    agents.some(({ id }) => id === it.subtask),
  );
  return (
    <>
      <header class="view-head">
        <div>
          <a class="up" href={path`/tasks/${task.task}`}>
            {task.task}
          </a>
          <h1>
            {row.title ?? row.id} <Badge state={subtaskState(row)} />
          </h1>
          <Facts
            of={[
              row.title && row.id,
              !row.candidates && row.host,
              row.commit && <code>{row.commit.slice(0, 12)}</code>,
              cost(row.usage),
              !row.candidates && row.session && <a href={path`/sessions/${row.session}`}>Conversation</a>,
            ]}
          />
        </div>
        <Form
          actions={[
            canRetry(row) && { label: "Retry", run: () => steerTask(to("retry")) },
            !row.ended && {
              label: "Cancel",
              look: "danger",
              confirm: "Stop its agent? Its work so far is kept.",
              run: () => steerTask(to("cancel")),
            },
          ]}
        />
      </header>
      {row.candidates ? (
        <div class="candidates">
          {row.candidates.map((candidate, place) => (
            <section key={candidate.id} class="stack" aria-label={`Candidate ${place + 1}`}>
              <h2>
                Candidate {place + 1} <Badge state={subtaskState(candidate)} />
              </h2>
              <Facts
                of={[
                  candidate.host,
                  cost(candidate.usage),
                  candidate.session && <a href={path`/sessions/${candidate.session}`}>Conversation</a>,
                ]}
              />
              <Work task={task.task} row={candidate} />
            </section>
          ))}
        </div>
      ) : (
        <Work task={task.task} row={row} />
      )}
      {!!attempts?.length && (
        <Section title="Attempts">
          <div class="card rows">
            {attempts.map((attempt) => (
              <AttemptRow key={`${attempt.number} ${attempt.subtask}`} attempt={attempt} />
            ))}
          </div>
        </Section>
      )}
    </>
  );
}

function Work({ task, row }: { task: string; row: Subtask }): VNode {
  const { session, question } = row;
  const [note, ...output] = row.note?.split("\n") ?? [];
  return (
    <div class="stack">
      {note && (
        <div class={`notice stack ${subtaskState(row)[1]}`}>
          <p class="plain">{sentence(note)}</p>
          {output.length > 0 && <Output text={output.join("\n")} />}
          {row.reason?.code === "verdict" && <VerdictForm task={task} subtask={row.id} />}
          {session && question?.for_person && <QuestionForm session={session} question={question.id} />}
          {session && row.reviews.map((review) => <ReviewForm key={review.review} session={session} review={review} />)}
        </div>
      )}
      {row.verdict && <Verdict verdict={row.verdict} />}
      {row.text && (
        <Fold class="card" summary={<strong>The agent’s report</strong>} open={row.text.length < 1000}>
          <Markdown text={row.text} />
        </Fold>
      )}
      {row.work ? <SavedWork key={row.work} task={task} id={row.id} /> : <p class="empty">No changes are saved.</p>}
    </div>
  );
}

function SavedWork({ task, id }: { task: string; id: string }): VNode {
  const loaded = useLoaded<Page<Diff>>(path`/tasks/${task}/subtasks/${id}/diff`);
  return loaded.data ? <Patch patch={loaded.data.items[0]?.patch ?? ""} /> : <Missing loaded={loaded} />;
}

function Verdict({ verdict }: { verdict: Ruling }): VNode {
  return (
    <div class={`notice ${verdict.accept ? "good" : "bad"}`}>
      <strong>{verdict.accept ? "Accepted" : "Rejected"} by its judge</strong>
      <Markdown text={verdict.reason} />
    </div>
  );
}

function AttemptRow({ attempt }: { attempt: Attempt }): VNode {
  const { subtask, number, verdict, session, usage, opened } = attempt;
  const summary = (
    <>
      <strong>{subtask}</strong>
      <span class="muted">attempt {number}</span>
      <Badge state={attemptState(attempt)} />
    </>
  );
  const text = attempt.check_output ?? attempt.text;
  return (
    <Fold summary={summary} open={verdict?.accept === false}>
      <div class="stack">
        {verdict && <Verdict verdict={verdict} />}
        {text && verdict?.accept !== false && <Output text={text} />}
        <Facts
          of={[
            <Ago key="time" time={opened} />,
            cost(usage),
            session && <a href={path`/sessions/${session}`}>Conversation</a>,
          ]}
        />
      </div>
    </Fold>
  );
}
