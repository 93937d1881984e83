// The small parts that all views share.

import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { type Loaded, useCanAct, useNow } from "./live";
import { duration, type State, sentence, uncoloured } from "./words";

type Children = { children?: ComponentChildren };

export function Badge({ state: [words, tone] }: { state: State }): VNode {
  return <span class={`badge ${tone}`}>{words}</span>;
}

export function Section({ title, aside, children }: { title: string; aside?: ComponentChildren } & Children): VNode {
  return (
    <section aria-label={title}>
      <div class="section-head">
        <h2>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

/** Short facts on one line, without those that are missing. */
export function Facts({ of }: { of: ComponentChildren[] }): VNode {
  return (
    <div class="facts">
      {of.filter(Boolean).map((fact, place) => (
        <span key={place}>{fact}</span>
      ))}
    </div>
  );
}

export function Ago({ time }: { time: string }): VNode {
  const age = useNow(10) - Date.parse(time);
  return (
    <time dateTime={time} title={new Date(time).toLocaleString()}>
      {age < 60_000 ? "just now" : `${duration(age)} ago`}
    </time>
  );
}

export function Problem({ message }: { message: string }): VNode {
  return (
    <p class="notice bad" role="alert">
      {sentence(message)}
    </p>
  );
}

/** What stands in for data that is not here. */
export function Missing({ loaded }: { loaded: Loaded<unknown> }): VNode {
  return loaded.error ? (
    <Problem message={loaded.error.message} />
  ) : (
    <p class="empty" role="status">
      Loading…
    </p>
  );
}

export function Output({ text }: { text: string }): VNode {
  return <pre>{uncoloured(text)}</pre>;
}

/** Its content is made only when it is opened. */
export function Fold(props: { summary: ComponentChildren; open?: boolean; class?: string } & Children): VNode {
  const [isOpen, setOpen] = useState(props.open ?? false);
  return (
    <details class={props.class} open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{props.summary}</summary>
      {isOpen && props.children}
    </details>
  );
}

/** The first of many items, and a button for more. */
export function Some<T>({ of, children }: { of: T[]; children: (item: T) => VNode }): VNode {
  const [shown, setShown] = useState(100);
  return (
    <>
      {of.slice(0, shown).map(children)}
      {of.length > shown && (
        <button type="button" class="more" onClick={() => setShown(shown + 500)}>
          Show more ({of.length - shown} left)
        </button>
      )}
    </>
  );
}

/** One thing that a form can do, given its fields. */
export type Action = {
  label: string;
  run: (fields: FormData) => Promise<unknown>;
  look?: "primary" | "danger";
  /** Asked first. */
  confirm?: string;
  /** Whether the form's required fields may be empty. */
  needsNoFields?: boolean;
};

/** Fields with a button for each action. It shows a refusal, and is absent for a token that only reads. */
export function Form({ actions, children }: { actions: (Action | false | undefined)[] } & Children): VNode | null {
  const [running, setRunning] = useState<string>();
  const [problem, setProblem] = useState<string>();
  const offered = actions.filter((action) => !!action);
  if (!useCanAct() || offered.length === 0) return null;

  const submit = async (event: SubmitEvent & { currentTarget: HTMLFormElement }) => {
    event.preventDefault();
    const form = event.currentTarget;
    const action = offered.find(({ label }) => label === event.submitter?.getAttribute("value")) ?? offered[0];
    if (!action || running || (action.confirm && !confirm(action.confirm))) return;
    setRunning(action.label);
    setProblem(undefined);
    try {
      await action.run(new FormData(form));
      if (!action.needsNoFields) form.reset();
    } catch (error) {
      setProblem((error as Error).message);
    }
    setRunning(undefined);
  };
  // Enter in a field for a reason must not press the first button, which accepts.
  const guardEnter = (event: KeyboardEvent & { currentTarget: HTMLFormElement }) => {
    if (event.key !== "Enter") return;
    if (event.target instanceof HTMLInputElement && offered.length > 1) event.preventDefault();
    if (event.target instanceof HTMLTextAreaElement && (event.ctrlKey || event.metaKey) && !offered[0]?.needsNoFields) {
      event.currentTarget.requestSubmit();
    }
  };
  return (
    <form onSubmit={submit} onKeyDown={guardEnter}>
      {children}
      <div class="buttons">
        {offered.map(({ label, look, needsNoFields }) => (
          <button
            key={label}
            type="submit"
            value={label}
            class={look}
            formNoValidate={needsNoFields}
            aria-disabled={!!running}
            aria-busy={running === label}
          >
            {label}
          </button>
        ))}
      </div>
      {problem && <Problem message={problem} />}
    </form>
  );
}

/** A field's text, unless it is blank. */
export function field(fields: FormData, name: string): string | undefined {
  const text = fields.get(name)?.toString();
  return text?.trim() ? text : undefined;
}
