// Events, folded into what a person reads.

import type { VNode } from "preact";
import type { Entry, Review } from "./api";
import { ASKS, Subject } from "./decide";
import { Badge, Facts, Fold, Output } from "./parts";
import { Markdown } from "./text";
import { cost, ENDINGS, type State, sentence, type Tone, visible } from "./words";

type Tool = {
  kind: "tool";
  name: string;
  summary: string;
  input?: unknown;
  text: string;
  state?: State;
  review?: Asked;
};
type Said = { kind: "prompt" | "steer" | "answer" | "thought"; text: string };
type Asked = { kind: "review"; review: Review; state?: State };
type Note = { kind: "note"; text: string; tone: Tone };
type End = { kind: "end"; entry: Extract<Entry, { type: "turn_ended" }> };
export type Item = { seq: number } & (Tool | Said | Asked | Note | End);

export function fold(entries: Entry[]): Item[] {
  const [items, tools, reviews] = [[] as Item[], new Map<string, Tool>(), new Map<string, Asked>()];
  let [draft, hasAnswer] = [undefined as Said | undefined, false];
  for (const entry of entries) {
    const add = <T extends Tool | Said | Asked | Note | End>(item: T): T => {
      items.push(Object.assign<Tool | Said | Asked | Note | End, { seq: number }>(item, { seq: entry.seq }));
      return item;
    };
    const toolOf = (call: string) => {
      // Its start may lie before what has been read.
      const tool = tools.get(call) ?? add<Tool>({ kind: "tool", name: "Tool", summary: "", text: "" });
      tools.set(call, tool);
      return tool;
    };
    switch (entry.type) {
      case "turn_started":
        [draft, hasAnswer] = [undefined, false];
        tools.clear();
        if (entry.prompt && entry.origin === "prompt") add({ kind: "prompt", text: entry.prompt.text });
        break;
      case "steer_sent":
        add({ kind: "steer", text: entry.prompt.text });
        break;
      case "steer_settled":
        if (entry.fate === "dropped")
          add({ kind: "note", tone: "ask", text: "The agent did not get your added text." });
        break;
      case "text_delta":
      case "message":
        draft ??= add<Said>({ kind: "answer", text: "" });
        draft.text = entry.type === "message" ? entry.text : draft.text + entry.text;
        [draft, hasAnswer] = [entry.type === "message" ? undefined : draft, true];
        break;
      case "reasoning_delta": {
        const last = items.at(-1);
        (last?.kind === "thought" ? last : add<Said>({ kind: "thought", text: "" })).text += entry.text;
        break;
      }
      case "tool_started":
        Object.assign(toolOf(entry.call), { name: entry.name, summary: entry.summary, input: entry.input });
        break;
      case "tool_output":
        toolOf(entry.call).text += entry.text;
        break;
      case "tool_ended":
        Object.assign(toolOf(entry.call), { name: entry.name, text: entry.output });
        toolOf(entry.call).state = entry.ok ? ["Done", "calm"] : ["Failed", "bad"];
        break;
      case "review_requested":
        reviews.set(entry.review, add<Asked>({ kind: "review", review: entry }));
        if (entry.call && tools.has(entry.call)) toolOf(entry.call).review = reviews.get(entry.review);
        break;
      case "review_decided":
      case "review_withdrawn": {
        const asked = reviews.get(entry.review);
        if (asked) asked.state = entry.type === "review_decided" ? decided(entry) : ["Withdrawn", "calm"];
        break;
      }
      case "notice":
        add({ kind: "note", tone: "ask", text: entry.message });
        break;
      case "worker_failed":
        add({ kind: "note", tone: "bad", text: entry.cause.message });
        break;
      case "turn_ended":
        if (!hasAnswer && entry.text) add({ kind: "answer", text: entry.text });
        for (const tool of tools.values()) tool.state ??= ["Cut short", "calm"];
        add({ kind: "end", entry });
        break;
    }
  }
  return items;
}

function decided({ decision, by }: Extract<Entry, { type: "review_decided" }>): State {
  const whose = by === "rule" ? " by a rule" : by === "timeout" ? " after a wait" : "";
  const choice = typeof decision === "string" ? decision : Object.keys(decision)[0];
  if (choice === "answers") return ["Answered", "good"];
  return choice?.startsWith("accept") ? [`Accepted${whose}`, "good"] : [`Declined${whose}`, "bad"];
}

export function ItemView({ item }: { item: Item }): VNode | null {
  switch (item.kind) {
    case "prompt":
    case "steer":
      return <div class="prompt plain">{item.text}</div>;
    case "answer":
      return <Markdown text={item.text} />;
    case "thought":
      return (
        <Fold class="step" summary={<span class="muted">Thinking</span>}>
          <Markdown text={item.text} />
        </Fold>
      );
    case "tool": {
      const summary = (
        <>
          <strong>{item.name}</strong>
          <code class="clipped">{visible(item.summary)}</code>
          <Badge state={item.state ?? (item.review && !item.review.state ? ["Waiting", "ask"] : ["Running", "busy"])} />
        </>
      );
      return (
        <Fold class="step" summary={summary}>
          <div class="stack">
            {!!item.input && <pre>{JSON.stringify(item.input, null, 2)}</pre>}
            {item.text && <Output text={item.text} />}
          </div>
        </Fold>
      );
    }
    case "review": {
      // One that waits is shown with its form.
      if (!item.state) return null;
      const summary = (
        <>
          <span class="muted clipped">It {ASKS[item.review.kind]}</span>
          <Badge state={item.state} />
        </>
      );
      return (
        <Fold class="step" summary={summary}>
          <div class="stack">
            {item.review.questions?.map(({ id, text }) => (
              <p key={id}>{text}</p>
            ))}
            <Subject review={item.review} />
          </div>
        </Fold>
      );
    }
    case "note":
      return <p class={`notice plain ${item.tone}`}>{sentence(item.text)}</p>;
    case "end": {
      const { outcome, error, usage } = item.entry;
      return (
        <div class="end stack">
          {error && <p class="notice plain bad">{sentence(error.message)}</p>}
          <Facts of={[`Turn ${ENDINGS[outcome][0].toLowerCase()}`, cost(usage)]} />
        </div>
      );
    }
  }
}
