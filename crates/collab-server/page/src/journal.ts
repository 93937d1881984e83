// A session's events: the latest first, the earlier ones on request, and new ones as they come.

import { useEffect, useMemo, useState } from "preact/hooks";
import { API, type Entry, get, type Page, path, refresh } from "./api";

const PAGE = 1000;
const STREAMED = new Set(["text_delta", "reasoning_delta", "tool_output"]);
const CHANGES_STATUS = new Set(["turn_started", "turn_ended", "review_requested", "review_decided", "stopped"]);

export class Journal {
  entries: Entry[] = [];
  /** The entries are all those after `start`, through `end`. */
  start: number;
  end: number;
  private source?: EventSource;
  private timers = { redraw: 0, reconnect: 0 };
  private isReading = false;

  constructor(
    private readonly session: string,
    position: number,
    private readonly changed: () => void,
  ) {
    [this.start, this.end] = [position, position];
  }

  /** Reads back until it has a screenful, but only so far, since a long answer is thousands of events. */
  async readEarlier(): Promise<void> {
    if (this.isReading) return;
    this.isReading = true;
    try {
      for (let [pages, whole] = [0, 0]; this.start > 0 && pages < 5 && whole < 100; pages++) {
        const [start, found] = [Math.max(0, this.start - PAGE), [] as Entry[]];
        for (let next: number | null = start; next !== null && next < this.start; ) {
          const page: Page<Entry> = await get(path`/sessions/${this.session}/log?next=${next}&limit=${PAGE}`);
          found.push(...page.items.filter(({ seq }) => seq <= this.start));
          next = page.next;
        }
        whole += found.filter(({ type }) => !STREAMED.has(type)).length;
        [this.entries, this.start] = [[...found, ...this.entries], start];
        this.changed();
      }
    } finally {
      this.isReading = false;
    }
  }

  /** A browser has only six connections for a server, so a hidden tab gives its stream up. */
  readonly follow = (): void => {
    this.close();
    if (document.hidden) return;
    this.source = new EventSource(API + path`/sessions/${this.session}/events?after=${this.end}`);
    this.source.onmessage = ({ data }) => this.add(JSON.parse(data));
    this.source.onerror = () => {
      this.close();
      refresh();
      this.timers.reconnect = window.setTimeout(this.follow, 1000);
    };
  };

  close(): void {
    this.source?.close();
    clearTimeout(this.timers.reconnect);
  }

  private add(entry: Entry | { type: "error" }): void {
    if (entry.type === "error") return;
    this.entries.push(entry);
    this.end = entry.seq;
    if (CHANGES_STATUS.has(entry.type)) refresh();
    this.timers.redraw ||= window.setTimeout(() => {
      this.timers.redraw = 0;
      this.changed();
    }, 80);
  }
}

/** `position` is where the journal stood when the view was opened. */
export function useJournal(session: string, position: number): Journal {
  const [, redraw] = useState({});
  // biome-ignore lint/correctness/useExhaustiveDependencies: the stream brings all that comes later
  const journal = useMemo(() => new Journal(session, position, () => redraw({})), [session]);
  useEffect(() => {
    // After a failure, the button for earlier events tries again.
    journal.readEarlier().catch(() => undefined);
    journal.follow();
    document.addEventListener("visibilitychange", journal.follow);
    return () => {
      document.removeEventListener("visibilitychange", journal.follow);
      journal.close();
    };
  }, [journal]);
  return journal;
}
