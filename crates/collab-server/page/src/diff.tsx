// A patch, by file.

import parse from "parse-diff";
import type { ComponentChildren, VNode } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Fold, Some } from "./parts";
import { Code } from "./text";
import { count, visible } from "./words";

type Row = { kind: "add" | "del" | "normal" | "head"; before?: number; after?: number; text: string };

/** A patch with more lines is drawn as it scrolls into view, and the browser cannot search all of it. */
const MOST_AT_ONCE = 1500;
const BLOCK = 50;
const SIGNS = { add: "+", del: "−", normal: "", head: "" };

export function Patch({ patch }: { patch: string }): VNode {
  const files = useMemo(() => parse(patch), [patch]);
  const sum = (of: (file: parse.File) => number) => files.reduce((sum, file) => sum + of(file), 0);
  const lines = sum((file) => file.chunks.reduce((sum, chunk) => sum + chunk.changes.length, 0));
  return (
    <div class="stack">
      <p class="facts">
        <span>{count(files.length, "file")}</span>
        <Size additions={sum((file) => file.additions)} deletions={sum((file) => file.deletions)} />
      </p>
      <Some of={files}>{(file) => <File key={nameOf(file)} file={file} isLazy={lines > MOST_AT_ONCE} />}</Some>
    </div>
  );
}

/** Every line as it was given, for a change that a person is asked to allow. */
export function RawPatch({ patch }: { patch: string }): VNode {
  const kind = (line: string) => (line.startsWith("+") ? "add" : line.startsWith("-") ? "del" : undefined);
  const lines = visible(patch).trimEnd().split("\n");
  return (
    <pre class="raw-patch">
      {lines.length > MOST_AT_ONCE
        ? lines.join("\n")
        : lines.map((line, place) => <span key={place} class={kind(line)}>{`${line}\n`}</span>)}
    </pre>
  );
}

function Size({ additions, deletions }: { additions: number; deletions: number }): VNode {
  return (
    <span class="size">
      <ins>+{additions}</ins> <del>−{deletions}</del>
    </span>
  );
}

/** Git writes the bytes of an unusual name as octal escapes. */
function unescaped(name = ""): string {
  const bytes = (octal: string) => Uint8Array.from(octal.split("\\").slice(1), (byte) => Number.parseInt(byte, 8));
  return visible(name.replace(/(\\[0-7]{3})+/g, (octal) => new TextDecoder().decode(bytes(octal))));
}

function nameOf(file: parse.File): string {
  const [from, to] = [unescaped(file.from), unescaped(file.to)];
  return file.deleted ? from : file.new || from === to ? to : `${from} → ${to}`;
}

function rowsOf(file: parse.File): Row[] {
  return file.chunks.flatMap((chunk) => [
    { kind: "head", text: chunk.content },
    ...chunk.changes.map((change): Row => {
      if (change.content.startsWith("\\")) return { kind: "head", text: change.content.slice(2) };
      const text = change.content.slice(1).replace(/\r$/, "");
      if (change.type === "normal") return { kind: "normal", before: change.ln1, after: change.ln2, text };
      return { kind: change.type, [change.type === "add" ? "after" : "before"]: change.ln, text };
    }),
  ]);
}

function File({ file, isLazy }: { file: parse.File; isLazy: boolean }): VNode {
  const [name, rows] = [nameOf(file), useMemo(() => rowsOf(file), [file])];
  const language = name.split(/[./]/).at(-1) ?? "";
  const blocks = Array.from({ length: Math.ceil(rows.length / BLOCK) }, (_, at) =>
    rows.slice(at * BLOCK, (at + 1) * BLOCK),
  );
  const isNewMode = file.oldMode && file.newMode && file.oldMode !== file.newMode;
  const note = file.new ? "new" : file.deleted ? "deleted" : isNewMode && `mode ${file.oldMode} → ${file.newMode}`;
  const summary = (
    <>
      <code>{name}</code>
      {note && <span class="muted">{note}</span>}
      <Size additions={file.additions} deletions={file.deletions} />
    </>
  );
  return (
    <Fold class="card file" summary={summary} open>
      {rows.length === 0 && <p class="empty">No lines to show: the file is binary, empty or unchanged.</p>}
      {blocks.map((block, place) => (
        <WhenSeen key={place} lines={block.length} isLazy={isLazy}>
          {block.map(({ kind, before, after, text }, place) => (
            <div key={place} class={`line ${kind}`}>
              <span>{before}</span>
              <span>{after}</span>
              <span>{SIGNS[kind]}</span>
              <Code text={visible(text)} language={kind === "head" ? "" : language} />
            </div>
          ))}
        </WhenSeen>
      ))}
    </Fold>
  );
}

function WhenSeen({ lines, isLazy, children }: { lines: number; isLazy: boolean; children: ComponentChildren }): VNode {
  const [isSeen, setSeen] = useState(!isLazy);
  const element = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const watch = (entries: IntersectionObserverEntry[]) => entries.some((it) => it.isIntersecting) && setSeen(true);
    const observer = new IntersectionObserver(watch, { rootMargin: "1000px" });
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return (
    <div ref={element} class="lines" style={isSeen ? {} : { height: `${lines}lh` }}>
      {isSeen && children}
    </div>
  );
}
