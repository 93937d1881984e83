// The frame around every view, and which view an address shows.

import "./style.css";
import { render, type VNode } from "preact";
import { useEffect, useErrorBoundary, useState } from "preact/hooks";
import { type About, type Connection, news } from "./api";
import { Home } from "./home";
import { navigate, Server, useLoaded } from "./live";
import { NewView } from "./new";
import { Problem } from "./parts";
import { SessionView } from "./session";
import { SubtaskView } from "./subtask";
import { TaskView } from "./task";

const BANNERS: Record<Connection, string> = {
  live: "",
  disconnected: "Disconnected. The agents work on, and this page catches up when the server is back.",
  locked: "The server has a new token. Open the link that it printed when it started.",
};

function View({ address }: { address: URL }): VNode {
  const [kind, id, part, subtask] = address.pathname.split("/").slice(1).map(decodeURIComponent);
  if (kind === "") return <Home query={address.searchParams} />;
  if (kind === "new") return <NewView isPlan={address.searchParams.has("plan")} />;
  if (kind === "sessions" && id) return <SessionView id={id} />;
  if (kind === "tasks" && id && part === "subtasks" && subtask) return <SubtaskView task={id} id={subtask} />;
  if (kind === "tasks" && id && !part) return <TaskView id={id} />;
  return <Problem message="There is no such page." />;
}

function Main({ address }: { address: string }): VNode {
  const [error] = useErrorBoundary();
  return (
    <main>{error ? <Problem message={`This cannot be shown: ${error}`} /> : <View address={new URL(address)} />}</main>
  );
}

function App(): VNode {
  const [address, setAddress] = useState(location.href);
  const [connection, setConnection] = useState<Connection>("live");
  const server = useLoaded<About>("/server", connection).data;
  useEffect(() => {
    addEventListener("popstate", () => setAddress(location.href));
    news.addEventListener("connection", (event) => setConnection((event as CustomEvent<Connection>).detail));
  }, []);
  return (
    <Server.Provider value={server}>
      <div class="top">
        <nav aria-label="Main">
          <a class="brand" href="/">
            <img src="/icon.svg" alt="" width="24" height="24" /> collab
          </a>
          {server?.read_only && <span class="badge calm">Read only</span>}
          {server?.read_only === false && (
            <a class="button" href="/new">
              New work
            </a>
          )}
        </nav>
        <div class="banner" role="status">
          {BANNERS[connection]}
        </div>
      </div>
      <Main key={address} address={address} />
    </Server.Provider>
  );
}

// Links within the page change the view without loading the page anew.
addEventListener("click", (event) => {
  const link = event.target instanceof Element && event.target.closest("a[href^='/']");
  if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    navigate(link.getAttribute("href") ?? "/");
  }
});

render(<App />, document.body);
