// A session: the conversation, what waits in it, and a box to write in.

import type { VNode } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { path, post, type Session } from "./api";
import { fold, ItemView } from "./conversation";
import { ASKS, ReviewForm } from "./decide";
import { useJournal } from "./journal";
import { useLive, useTitle } from "./live";
import { usePromptKey } from "./new";
import { Badge, Facts, Form, field, Missing, Problem } from "./parts";
import { cost, sentence, sessionState, sessionTitle } from "./words";

const ITEMS_AT_ONCE = 200;

export function SessionView({ id }: { id: string }): VNode {
  const loaded = useLive<Session>(path`/sessions/${id}`);
  useTitle(loaded.data ? sessionTitle(loaded.data) : "Session");
  return loaded.data ? <Loaded session={loaded.data} /> : <Missing loaded={loaded} />;
}

/** Keeps the end of the page in view as it grows, unless the reader has scrolled away from it. */
function useStickyEnd(): void {
  const { scrollHeight } = document.documentElement;
  const isFirst = useRef(true);
  const wasAtEnd = isFirst.current || scrollHeight - scrollY - innerHeight < 80;
  useLayoutEffect(() => {
    isFirst.current = false;
    if (wasAtEnd && document.documentElement.scrollHeight !== scrollHeight)
      scrollTo(0, document.documentElement.scrollHeight);
  });
}

function Loaded({ session }: { session: Session }): VNode {
  const { session: id, host, phase, reviews, settings } = session;
  const journal = useJournal(id, session.last_seq);
  const [shown, setShown] = useState(ITEMS_AT_ONCE);
  // biome-ignore lint/correctness/useExhaustiveDependencies: entries are added in place, and move the end
  const items = useMemo(() => fold(journal.entries), [journal.entries, journal.end]);
  const showEarlier = () => {
    setShown(shown + ITEMS_AT_ONCE);
    if (items.length < shown + ITEMS_AT_ONCE) journal.readEarlier().catch(() => undefined);
  };
  const withKey = usePromptKey();
  useStickyEnd();

  const to = (verb: string) => path`/sessions/${id}/${verb}`;
  const isRunning = phase === "running" || phase === "waiting";
  const problem = session.unproven?.reason ?? session.failure?.message;
  return (
    <div class="session">
      <header>
        {settings.task && (
          <a class="up" href={path`/tasks/${settings.task}`}>
            {settings.task}
          </a>
        )}
        <h1>
          <span class="clipped">{sessionTitle(session)}</span> <Badge state={sessionState(session)} />
        </h1>
        <Facts of={[host, settings.model, session.cwd, cost(session.usage)]} />
      </header>
      {(journal.start > 0 || items.length > shown) && (
        <button type="button" class="more" onClick={showEarlier}>
          Show earlier
        </button>
      )}
      <div class="conversation" role="log" aria-live="off" aria-label="Conversation">
        {items.slice(-shown).map((item) => (
          <ItemView key={`${item.kind} ${item.seq}`} item={item} />
        ))}
      </div>
      {reviews.map((review) => (
        <article key={review.review} class="card waiting stack">
          <h3>
            {sentence(host)} {ASKS[review.kind]}
          </h3>
          <ReviewForm session={id} review={review} />
        </article>
      ))}
      {problem && <Problem message={problem} />}
      <Form
        actions={[
          isRunning
            ? {
                label: "Steer",
                look: "primary",
                run: (fields) => post(to("steer"), { text: field(fields, "text") ?? "" }),
              }
            : {
                label: "Send",
                look: "primary",
                run: (fields) => withKey(to("prompts"), { prompt: field(fields, "text") ?? "" }),
              },
          isRunning && { label: "Interrupt", needsNoFields: true, run: () => post(to("interrupt")) },
          phase === "reconciliation_required" && {
            label: "Recover",
            needsNoFields: true,
            run: () => post(to("recover")),
          },
          phase !== "disconnected" && {
            label: "Stop",
            look: "danger",
            needsNoFields: true,
            run: () => post(to("stop")),
          },
        ]}
      >
        <textarea
          name="text"
          rows={3}
          aria-label="Message"
          placeholder={isRunning ? "Add something to the running turn" : "What should it do next?"}
          required
        />
      </Form>
    </div>
  );
}
