// Subtasks and their dependencies, as a picture.

import { Graph, layout } from "@dagrejs/dagre";
import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { path, type Subtask, type Task } from "./api";
import { subtaskState } from "./words";

/** More would take too long to lay out, and could not be read. */
const MOST_NODES = 200;
const MOST_EDGES = 400;
const SIZE = { width: 164, height: 52 };

type Edge = [from: string, to: string, isDelegation: boolean];
type Point = { x: number; y: number };

function arrange(edges: Edge[]): { width: number; height: number; places: Map<string, Point>; lines: Point[][] } {
  const graph = new Graph().setGraph({ rankdir: "LR", nodesep: 12, ranksep: 48, marginx: 4, marginy: 4 });
  // The library keeps names as keys of objects, so it gets numbers.
  const ids = [...new Set(edges.flatMap((edge) => [edge[0], edge[1]]))];
  const name = (id: string) => String(ids.indexOf(id));
  for (const id of ids) graph.setNode(name(id), { ...SIZE });
  for (const [from, to] of edges) graph.setEdge(name(from), name(to), {});
  layout(graph);
  const places = new Map<string, Point>(ids.map((id) => [id, graph.node(name(id))]));
  const lines = edges.map(([from, to]) => {
    const [start, end] = [graph.node(name(from)), graph.node(name(to))];
    const bends: Point[] = graph.edge(name(from), name(to)).points.slice(1, -1);
    const ends = {
      start: { x: start.x + SIZE.width / 2, y: start.y },
      end: { x: end.x - SIZE.width / 2 - 2, y: end.y },
    };
    return [ends.start, ...(bends.length > 1 ? bends : []), ends.end];
  });
  return { width: graph.graph().width, height: graph.graph().height, places, lines };
}

function curve(points: Point[]): string {
  const step = (to: Point, place: number) => {
    const from = points[place - 1];
    return from
      ? `C${(from.x + to.x) / 2},${from.y} ${(from.x + to.x) / 2},${to.y} ${to.x},${to.y}`
      : `M${to.x},${to.y}`;
  };
  return points.map(step).join(" ");
}

export function Dependencies({ task }: { task: Task }): VNode {
  const known = new Set(task.subtasks.map(({ id }) => id));
  const edges = task.subtasks
    .flatMap(({ id, after = [], lead }): Edge[] => [
      ...after.map((from): Edge => [from, id, false]),
      ...(lead ? [[lead, id, true] as Edge] : []),
    ])
    .filter(([from]) => known.has(from));
  const isTooLarge = task.subtasks.length > MOST_NODES || edges.length > MOST_EDGES;
  const shape = JSON.stringify(isTooLarge ? [] : edges);
  const picture = useMemo(() => (shape === "[]" ? undefined : arrange(JSON.parse(shape))), [shape]);
  if (isTooLarge) return <p class="empty">This task is too large to draw.</p>;

  const node = (row: Subtask) => {
    const [[words, tone], place] = [subtaskState(row), picture?.places.get(row.id)];
    const position = place && { left: place.x - SIZE.width / 2, top: place.y - SIZE.height / 2 };
    return (
      <a
        key={row.id}
        class={`node ${tone}`}
        style={{ ...SIZE, ...position }}
        href={path`/tasks/${task.task}/subtasks/${row.id}`}
      >
        <strong>{row.id}</strong>
        <span>{words}</span>
      </a>
    );
  };
  const loose = task.subtasks.filter(({ id }) => !picture?.places.has(id));
  return (
    <div class="card stack">
      {picture && (
        <div class="scroll">
          <div class="graph" style={{ width: picture.width, height: picture.height }}>
            <svg width={picture.width} height={picture.height} aria-hidden="true">
              <marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="5" markerHeight="5" orient="auto">
                <path d="M0,0 8,4 0,8z" />
              </marker>
              {picture.lines.map((points, place) => (
                <path
                  key={place}
                  class={edges[place]?.[2] ? "edge dashed" : "edge"}
                  d={curve(points)}
                  marker-end="url(#arrow)"
                />
              ))}
            </svg>
            {task.subtasks.filter(({ id }) => picture.places.has(id)).map(node)}
          </div>
        </div>
      )}
      {loose.length > 0 && <div class="loose">{loose.map(node)}</div>}
    </div>
  );
}
