// The forms with which a person decides: on a review, a team's question, or finished work.

import type { VNode } from "preact";
import { path, post, type Review, steerTask } from "./api";
import { RawPatch } from "./diff";
import { Form, field } from "./parts";
import { Markdown } from "./text";
import { visible } from "./words";

export const ASKS: Record<Review["kind"], string> = {
  command: "wants to run a command",
  file_change: "wants to change files",
  tool: "wants to use a tool",
  plan: "proposes a plan",
  question: "asks",
  elicitation: "asks for input",
};

/** All that a review is about. Nothing of it is cut or folded. */
export function Subject({ review }: { review: Review }): VNode {
  const { command, diff, detail, input, paths, cwd, questions } = review;
  const isPlain = !command && !diff && !questions;
  return (
    <>
      {review.unsandboxed && <p class="notice ask">This would run outside the sandbox, with all your rights.</p>}
      {isPlain && <p class="plain">{visible(review.summary)}</p>}
      {command && <pre class="whole">{visible(command)}</pre>}
      {command && cwd && <p class="muted">in {visible(cwd)}</p>}
      {paths?.map((file) => (
        <p key={file} class="muted">
          {visible(file)}
        </p>
      ))}
      {diff && <RawPatch patch={diff} />}
      {detail && (review.kind === "plan" ? <Markdown text={detail} /> : <p class="plain muted">{visible(detail)}</p>)}
      {isPlain && review.kind !== "plan" && !!input && (
        <pre class="whole">{visible(JSON.stringify(input, null, 2))}</pre>
      )}
    </>
  );
}

export function ReviewForm({ session, review }: { session: string; review: Review }): VNode {
  const { choices, questions = [] } = review;
  const answer = (body: object) => post(path`/sessions/${session}/reviews/${review.review}`, body);
  const answers = (fields: FormData) =>
    questions.map(({ id, text, multiple }, place) => {
      const given = fields.getAll(`answer-${place}`).filter((value) => value.toString().trim());
      if (given.length === 0) throw new Error(`This needs an answer: ${text}`);
      // What was typed comes last, and stands over a choice.
      return [id, multiple ? given : given.at(-1)];
    });
  return (
    <>
      <Subject review={review} />
      <Form
        actions={[
          choices.includes("answers") && {
            label: "Answer",
            look: "primary",
            run: async (fields) => answer({ decision: "accept", input: Object.fromEntries(answers(fields)) }),
          },
          choices.includes("accept") && { label: "Accept", look: "primary", run: () => answer({ decision: "accept" }) },
          choices.includes("accept_for_session") && {
            label: "Accept for the session",
            run: () => answer({ decision: "accept-session" }),
          },
          choices.includes("decline") && {
            label: "Decline",
            run: (fields) => answer({ decision: "decline", text: field(fields, "reason") }),
          },
          choices.includes("cancel") && {
            label: "End the turn",
            look: "danger",
            run: () => answer({ decision: "cancel" }),
          },
        ]}
      >
        {questions.map(({ id, text, options, multiple }, place) => (
          <fieldset key={id}>
            <legend>{text}</legend>
            {options.map(({ label, description }) => (
              <label key={label} class="choice">
                <input type={multiple ? "checkbox" : "radio"} name={`answer-${place}`} value={label} />
                <span>
                  {label} <span class="muted">{description}</span>
                </span>
              </label>
            ))}
            <input
              name={`answer-${place}`}
              aria-label={text}
              placeholder={options.length ? "Something else" : "Your answer"}
            />
          </fieldset>
        ))}
        {questions.length === 0 && <input name="reason" aria-label="Reason" placeholder="Reason, if you decline" />}
      </Form>
    </>
  );
}

export function QuestionForm({ session, question }: { session: string; question: string }): VNode {
  const answer = (body: object) => post(path`/sessions/${session}/reviews/${question}`, body);
  return (
    <Form
      actions={[
        {
          label: "Answer",
          look: "primary",
          run: (fields) => answer({ decision: "accept", text: field(fields, "text") }),
        },
        { label: "Let it decide", needsNoFields: true, run: () => answer({ decision: "decline" }) },
      ]}
    >
      <textarea name="text" rows={2} aria-label="Your answer" placeholder="Your answer" required />
    </Form>
  );
}

export function VerdictForm({ task, subtask }: { task: string; subtask: string }): VNode {
  const rule = (verb: string) => (fields: FormData) =>
    steerTask(path`/tasks/${task}/subtasks/${subtask}/${verb}`, { reason: field(fields, "reason") });
  return (
    <Form
      actions={[
        { label: "Accept the work", look: "primary", needsNoFields: true, run: rule("accept") },
        { label: /:\d+$/.test(subtask) ? "Reject all candidates" : "Reject", run: rule("reject") },
      ]}
    >
      <textarea name="reason" rows={1} aria-label="Comment" placeholder="Comment, needed to reject" required />
    </Form>
  );
}
