// Something that waits for a person, with the means to deal with it in place.

import type { VNode } from "preact";
import { path, post, resume, type Session, steerTask, type Waiting } from "./api";
import { ASKS, QuestionForm, ReviewForm, VerdictForm } from "./decide";
import { useLoaded } from "./live";
import { Ago, Facts, Form, Missing } from "./parts";
import { sentence, sessionTitle } from "./words";

export function keyOf({ kind, session, review, task, subtask }: Waiting): string {
  return JSON.stringify([kind, session, review, task, subtask]);
}

export function WaitingCard({ item }: { item: Waiting }): VNode {
  const { kind, session, review, task, subtask, since } = item;
  if (kind === "review" && session && review) return <ReviewCard session={session} id={review} since={since} />;

  const name = [task, subtask].filter(Boolean).join("/");
  const ofTask = task && (subtask ? path`/tasks/${task}/subtasks/${subtask}` : path`/tasks/${task}`);
  const words =
    kind === "no_coordinator" ? "It has work left, and nothing runs it." : item.summary.replace(`${name}: `, "");
  return (
    <article class="card waiting stack">
      <header class="card-head">
        <h3>
          <a href={ofTask || path`/sessions/${session ?? ""}`}>{name || `Session ${session?.slice(0, 8)}`}</a>
        </h3>
        <Facts
          of={[kind === "verdict" && ofTask && <a href={ofTask}>Read the diff</a>, since && <Ago time={since} />]}
        />
      </header>
      <p class="plain">{sentence(words)}</p>
      <Remedy item={item} />
    </article>
  );
}

function Remedy({ item: { kind, session, review, task, subtask, command } }: { item: Waiting }): VNode {
  const button = (label: string, run: () => Promise<unknown>) => <Form actions={[{ label, look: "primary", run }]} />;
  if (session && review) return <QuestionForm session={session} question={review} />;
  if (task && subtask && kind === "verdict") return <VerdictForm task={task} subtask={subtask} />;
  if (task && subtask) return button("Retry", () => steerTask(path`/tasks/${task}/subtasks/${subtask}/retry`));
  if (task && kind !== "budget") return button("Resume", () => resume(task));
  if (session && kind !== "budget") return button("Recover", () => post(path`/sessions/${session}/recover`));
  return <pre class="whole">{command}</pre>;
}

function ReviewCard({ session, id, since }: { session: string; id: string; since: string | null }): VNode | null {
  const loaded = useLoaded<Session>(path`/sessions/${session}`);
  const review = loaded.data?.reviews.find(({ review }) => review === id);
  if (!loaded.data) return <Missing loaded={loaded} />;
  if (!review) return null;
  const { host, settings } = loaded.data;
  return (
    <article class="card waiting stack">
      <header class="card-head">
        <h3>
          {sentence(host)} {ASKS[review.kind]}
        </h3>
        <Facts
          of={[
            settings.task && <a href={path`/tasks/${settings.task}`}>{settings.task}</a>,
            <a key="session" class="clipped" href={path`/sessions/${session}`}>
              {sessionTitle(loaded.data)}
            </a>,
            since && <Ago time={since} />,
          ]}
        />
      </header>
      <ReviewForm session={session} review={review} />
    </article>
  );
}
