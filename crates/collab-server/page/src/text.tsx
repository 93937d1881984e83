// Markdown and highlighted code. This is the only place where markup is made from an agent's text,
// and both libraries escape all of that text.

import hljs from "highlight.js/lib/common";
import MarkdownIt from "markdown-it";
import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { Fold } from "./parts";
import { count } from "./words";

/** Longer texts would keep the page busy for too long. */
const MOST_MARKDOWN = 50_000;
const MOST_HIGHLIGHTED = 10_000;

function highlighted(code: string, language: string): string {
  const isKnown = code.length <= MOST_HIGHLIGHTED && hljs.getLanguage(language);
  return isKnown ? hljs.highlight(code, { language, ignoreIllegals: true }).value : "";
}

const markdown = new MarkdownIt({ html: false, breaks: true, highlight: highlighted }).disable("image");
// A link to a path would lead into this page, and one to a file nowhere.
markdown.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
markdown.core.ruler.push("harmless", ({ tokens }) => {
  for (const token of tokens.flatMap((block) => [block, ...(block.children ?? [])])) {
    // The content security policy allows no style attribute.
    token.attrs = token.attrs?.filter(([name]) => name !== "style") ?? null;
    if (token.type === "link_open") token.attrs?.push(["target", "_blank"], ["rel", "noreferrer"]);
  }
});

export function Markdown({ text }: { text: string }): VNode {
  const start = text.slice(0, MOST_MARKDOWN);
  const html = useMemo(() => markdown.render(start), [start]);
  return (
    <>
      {/* biome-ignore lint/security/noDangerouslySetInnerHtml: HTML in the text is escaped */}
      <div class="markdown" dangerouslySetInnerHTML={{ __html: html }} />
      {text.length > start.length && (
        <Fold summary={`Show the other ${count(text.length - start.length, "character")}`}>
          <pre>{text.slice(start.length)}</pre>
        </Fold>
      )}
    </>
  );
}

export function Code({ text, language }: { text: string; language: string }): VNode {
  const html = useMemo(() => highlighted(text, language), [text, language]);
  // biome-ignore lint/security/noDangerouslySetInnerHtml: the highlighter escapes the text
  return html ? <code dangerouslySetInnerHTML={{ __html: html }} /> : <code>{text}</code>;
}
