// States, amounts and times in plain words.

import type { Session, Subtask, Task, Usage } from "./api";

export type Tone = "good" | "bad" | "ask" | "busy" | "calm";
export type State = [words: string, tone: Tone];

export function taskState(task: Task): State {
  if (task.state === "running" && task.coordinator_pid === null) return ["Paused", "ask"];
  const states: Record<Task["state"], State> = {
    running: ["Working", "busy"],
    needs_input: ["Needs you", "ask"],
    completed: ["Completed", "good"],
    failed: ["Failed", "bad"],
    cancelled: ["Cancelled", "calm"],
  };
  return states[task.state];
}

export function subtaskState(row: Subtask): State {
  if (row.commit) return ["Landed", "good"];
  if (row.reason?.code === "outdone") return ["Not chosen", "calm"];
  if (row.state === "running" && row.checking) return ["Checking", "busy"];
  if (row.state === "running" && row.reason?.code === "landing") return ["Landing", "busy"];
  if (row.state === "running" && row.reason?.code === "judging") return ["Being judged", "busy"];
  if (row.state === "failed" && !row.ended) return ["To be retried", "busy"];
  const states: Record<Subtask["state"], State> = {
    pending: ["Not started", "calm"],
    assigned: ["Starting", "busy"],
    accepted: ["Starting", "busy"],
    running: ["Working", "busy"],
    needs_input: ["Needs you", "ask"],
    waiting: ["Waiting", "calm"],
    unknown: ["Unknown", "ask"],
    stuck: ["Stuck", "ask"],
    completed: ["Completed", "good"],
    failed: ["Failed", "bad"],
    cancelled: ["Cancelled", "calm"],
  };
  return states[row.state];
}

export const ENDINGS = {
  completed: ["Completed", "good"],
  interrupted: ["Interrupted", "calm"],
  failed: ["Failed", "bad"],
  lost: ["Lost", "bad"],
} satisfies Record<string, State>;

export function sessionState(session: Session): State {
  if (session.phase === "running") return ["Working", "busy"];
  if (session.phase === "waiting") return ["Needs you", "ask"];
  if (session.phase === "reconciliation_required") return ["Unknown", "ask"];
  if (session.failure) return ["Failed", "bad"];
  return session.last?.outcome ? ENDINGS[session.last.outcome] : ["Idle", "calm"];
}

export function sessionTitle(session: Session): string {
  return session.name ?? session.last?.prompt ?? `Session ${session.session.slice(0, 8)}`;
}

/** The rows of a subtask's agents: its candidates or itself, and its judge. */
export function agentsOf(row: Subtask): Subtask[] {
  return [...(row.candidates ?? [row]), ...(row.judge ? [row.judge] : [])];
}

export function count(number: number, thing: string): string {
  return `${number.toLocaleString("en")} ${thing}${number === 1 ? "" : "s"}`;
}

export function compact(number: number): string {
  return number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
}

export function dollars(amount: number): string {
  return amount > 0 && amount < 0.005 ? "<$0.01" : `$${amount.toFixed(2)}`;
}

/** Tokens are counted as a budget counts them. Only some hosts name a price. */
export function cost(usage: Usage): string {
  const tokens = usage.input_tokens - usage.cached_input_tokens + usage.output_tokens;
  return [usage.cost_usd && dollars(usage.cost_usd), tokens && `${compact(tokens)} tokens`].filter(Boolean).join(" · ");
}

export function duration(milliseconds: number): string {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (seconds < 60) return `${seconds} s`;
  if (hours < 1) return `${minutes} min`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

export function sentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** Shows the characters that could hide or reorder a part of a command. */
export function visible(text: string): string {
  const code = (character: string) => character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
  return text.replace(/(?![\n\t]|\r\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => `⟨U+${code(character)}⟩`);
}

/** A program's output without its terminal colours. */
export function uncoloured(text: string): string {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: a colour starts with an escape
  return text.replace(/\u001b\[[0-9;?]*[A-Za-z]/g, "");
}
