// Builds the page into dist/. With --check, it only fails if dist/ differs from what it would build.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { build } from "esbuild";

const { outputFiles, metafile } = await build({
  entryPoints: ["src/app.tsx", "src/index.html", "src/locked.html", "src/icon.svg"],
  loader: { ".html": "copy", ".svg": "copy" },
  outdir: "dist",
  target: ["chrome120", "firefox120", "safari17.5"],
  bundle: true,
  minify: true,
  legalComments: "none",
  metafile: true,
  write: false,
});

const folders = Object.keys(metafile.inputs).flatMap(
  (path) => path.match(/.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
const licenses = [...new Set(folders)].sort().map((folder) => {
  const { name, version } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const file = readdirSync(folder).find((name) => /^licen[sc]e/i.test(name));
  return `${name} ${version}\n\n${readFileSync(`${folder}/${file}`, "utf8").trim()}\n`;
});

const files = new Map(outputFiles.map((file) => [basename(file.path), file.text]));
files.set("licenses.txt", licenses.join("\n----\n\n"));
for (const [name, text] of files) {
  if (!process.argv.includes("--check")) {
    writeFileSync(`dist/${name}`, text);
  } else if (readFileSync(`dist/${name}`, "utf8") !== text) {
    throw new Error(`dist/${name} does not match its source; run \`npm run build\``);
  }
}
