// Calls to the server, and whether they get through. The types come from the OpenAPI document.

import type { components } from "./schema";

type Schemas = components["schemas"];
export type About = Schemas["About"];
export type Attempt = Schemas["AttemptHistory"];
export type Diff = Schemas["DiffLine"];
export type Entry = Schemas["Entry"];
export type Review = Schemas["Review"];
export type Ruling = Schemas["Ruling"];
export type Session = Schemas["StatusLine"];
export type Subtask = Schemas["SubtaskStatus"];
export type Task = Schemas["TaskStatusLine"];
export type Usage = Schemas["Usage"];
export type Waiting = Schemas["WaitingLine"];
export type Page<T> = { items: T[]; next: number | null; problems: Schemas["Error"][] };

export const API = "/api/v1";

export type Connection = "live" | "disconnected" | "locked";

/** Gets `connection` after each call, and `change` when what is shown may be out of date. */
export const news = new EventTarget();

export class Refusal extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

/** Builds a path in which each id stays one segment. */
export function path(texts: TemplateStringsArray, ...ids: (string | number)[]): string {
  return String.raw(texts, ...ids.map(encodeURIComponent));
}

function report(connection: Connection): void {
  news.dispatchEvent(new CustomEvent("connection", { detail: connection }));
}

export function refresh(): void {
  news.dispatchEvent(new Event("change"));
}

/** Gives the answer's text, so that a caller can tell cheaply whether it has changed. */
export async function call(to: string, request: RequestInit): Promise<string> {
  const answer = await fetch(API + to, request)
    .then(async (response) => ({ response, text: await response.text() }))
    .catch(() => undefined);
  // Anything but JSON is a proxy's word that the server is down.
  if (answer?.response.headers.get("content-type") !== "application/json") {
    report("disconnected");
    throw new Refusal("disconnected", "The server did not answer.");
  }
  report(answer.response.status === 401 ? "locked" : "live");
  if (!answer.response.ok) {
    const { code, message } = JSON.parse(answer.text);
    throw new Refusal(code, message);
  }
  return answer.text;
}

export async function get<T>(from: string): Promise<T> {
  return JSON.parse(await call(from, { signal: AbortSignal.timeout(30_000) }));
}

export async function post<T>(to: string, body: object = {}, key?: string): Promise<T> {
  const headers = { "Content-Type": "application/json", ...(key && { "Idempotency-Key": key }) };
  return JSON.parse(await call(to, { method: "POST", headers, body: JSON.stringify(body) }).finally(refresh));
}

/** Changes a task, and starts a coordinator if the change leaves work for one. */
export async function steerTask(to: string, body?: object): Promise<void> {
  const task = await post<Task>(to, body);
  if (task.reason?.code === "no_coordinator") {
    await resume(task.task);
  }
}

export async function resume(task: string): Promise<void> {
  await post(path`/tasks/${task}/resume`).catch((error) => {
    if (error.code !== "lease_held") throw error;
  });
}
