// Hooks that keep a view up to date.

import { createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import { type About, call, news, type Refusal } from "./api";

export type Loaded<T> = { data?: T; error?: Refusal };

export const Server = createContext<About | undefined>(undefined);

export function useCanAct(): boolean {
  return useContext(Server)?.read_only === false;
}

/** Loads `from`, and again each second. An answer that is slow to make is asked for less often. */
export function useLive<T>(from: string): Loaded<T> {
  return useLoaded(from, "", true);
}

/** Loads `from`, and again only when `version` changes, or after a failure. */
export function useLoaded<T>(from: string, version = "", repeats = false): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  // biome-ignore lint/correctness/useExhaustiveDependencies: a new version is a reason to load
  useEffect(() => {
    let [isOver, isLoading, isStale, timer, last] = [false, false, false, 0, ""];
    const load = async () => {
      isStale = isLoading;
      if (isLoading || isOver || (document.hidden && last)) return;
      clearTimeout(timer);
      isLoading = true;
      const began = performance.now();
      try {
        const text = await call(from, { signal: AbortSignal.timeout(30_000) });
        if (!isOver && text !== last) setLoaded({ data: JSON.parse(text) });
        last = text;
        isOver ||= !repeats;
      } catch (caught) {
        const error = caught as Refusal;
        // What was last seen stays, under the banner that says so.
        const keeps = ["disconnected", "not_allowed"].includes(error.code);
        if (!isOver) setLoaded(({ data }) => (keeps && data ? { data } : { error }));
        last = "";
      }
      isLoading = false;
      const pause = Math.min(Math.max(1000, 4 * (performance.now() - began)), 15_000);
      timer = window.setTimeout(load, isStale ? 0 : pause);
    };
    load();
    news.addEventListener("change", load);
    document.addEventListener("visibilitychange", load);
    return () => {
      isOver = true;
      news.removeEventListener("change", load);
      document.removeEventListener("visibilitychange", load);
    };
  }, [from, version, repeats]);
  return loaded;
}

/** The time, renewed every `seconds`. */
export function useNow(seconds: number): number {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => tick(Date.now()), seconds * 1000);
    return () => clearInterval(timer);
  }, [seconds]);
  return Date.now();
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · collab`;
  }, [title]);
}

export function navigate(to: string): void {
  history.pushState(null, "", to);
  dispatchEvent(new PopStateEvent("popstate"));
  scrollTo(0, 0);
}
