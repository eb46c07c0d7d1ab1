// Draws v1/status. Names and values only ever become text nodes, never markup.
"use strict";

const REFRESH_MS = 2000;
const MANY_SORTED_RUNS = 8;
const MOST_TABLES = 200;
const PROTOCOLS = { flight: "Flight", redis: "Redis", http: "HTTP" };

const byId = (id) => document.getElementById(id);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const sizeOf = (table) => table.hot_bytes + table.cold_bytes;
let shown = JSON.parse(byId("status").textContent);

// Elements

function make(tag, classes, ...children) {
  const node = document.createElement(tag);
  if (classes) node.className = classes;
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const note = (text, classes) => make("small", classes, text);
const empty = (text) => make("p", "empty", text);

// A column is [heading, classes, a function from an item to the cell's contents].
function grid(items, columns) {
  const heading = ([text, classes]) => make("th", classes === "number" && classes, text);
  const row = (item) =>
    make("tr", "", ...columns.map(([, classes, of]) => make("td", classes, ...[of(item)].flat())));
  return make("table", "",
    make("thead", "", make("tr", "", ...columns.map(heading))),
    make("tbody", "", ...items.map(row)));
}

// An unchanged part is left alone, which keeps what the reader has selected in it.
function put(id, ...nodes) {
  const next = byId(id).cloneNode();
  next.append(...nodes);
  if (!next.isEqualNode(byId(id))) byId(id).replaceChildren(...next.childNodes);
}

// Numbers

const whole = (number) => number.toLocaleString("en");
const brief = (number) =>
  number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (part, total) => `${Math.round((100 * part) / total)}%`;

function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; size >= 999.5 && unit < units.length - 1; unit++) size /= 1024;
  return `${unit === 0 ? size : size.toPrecision(3)} ${units[unit]}`;
}

function duration(ms) {
  const seconds = Math.max(0, ms / 1000);
  if (seconds < 100) return `${Math.round(seconds)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

const ago = (ms) => `${duration(shown.now_ms - ms)} ago`;

// The parts of the page

function drawTotals(status) {
  const { tables, doors, cache_bytes, cache_budget_bytes, samples_stored } = status;
  const tile = (title, value, detail, classes) =>
    make("div", "", make("dt", "", title), make("dd", "", value, note(detail, classes)));
  const logical = sum(tables, (table) => table.logical_tables ?? 0);
  const rows = sum(tables, (table) => table.stored_rows);
  const stored = sum(tables, sizeOf);
  const cold = sum(tables, (table) => table.cold_bytes);
  const requests = sum(doors, (door) => door.requests);
  const errors = sum(doors, (door) => door.errors);
  put("totals",
    tile("Tables", whole(tables.length + status.unread_tables),
      logical ? `and ${counted(logical, "logical table")}` : `${brief(rows)} rows stored`),
    tile("Data", bytes(stored), `${cold ? percent(cold, stored) : "none"} on a cold tier`),
    tile("Lookup cache", bytes(cache_bytes), `of ${bytes(cache_budget_bytes)} allowed`),
    tile("Requests", brief(requests), `${whole(errors)} failed`, errors && "warn"),
    tile("Request memory", bytes(status.request_memory_bytes),
      `of ${bytes(status.request_memory_limit_bytes)} allowed`),
    ...(samples_stored ? [tile("Samples", brief(samples_stored), "by remote write")] : []));
}

function drawPlot({ doors }) {
  const [width, height, left, top, bottom] = [byId("plot").clientWidth, 180, 42, 8, 160];
  const seconds = [60, 120].find((span) => span >= doors[0].rates.length) ?? 300;
  const peak = Math.max(2, ...doors.flatMap((door) => door.rates));
  const power = 10 ** Math.floor(Math.log10(peak));
  const most = power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= peak);
  const x = (age) => width - 1 - ((width - left) * age) / seconds;
  const y = (rate) => bottom - ((bottom - top) * rate) / most;
  const label = (text, across, down, anchor) =>
    shape("text", { x: across, y: down, "text-anchor": anchor }, text);
  const axes = [0, most / 2, most].flatMap((rate) => [
    shape("line", { x1: left, x2: width, y1: y(rate), y2: y(rate) }),
    label(brief(rate), left - 8, y(rate) + 4, "end"),
  ]);
  const lines = doors.map(({ protocol, rates }) => {
    const oldest = rates.length - 1;
    const points = rates.map((rate, i) => `${x(oldest - i)},${y(rate)}`).join(" ");
    return shape("g", { class: protocol },
      shape("polygon", { points: `${x(oldest)},${bottom} ${points} ${x(0)},${bottom}` }),
      shape("polyline", { points }));
  });
  put("plot", shape("svg", { viewBox: `0 0 ${width} ${height}` }, ...axes, ...lines,
    label(`${seconds / 60} min ago`, left, height - 4, "start"),
    label("now", width, height - 4, "end")));
  put("doors", ...doors.map((door) => make("li", door.protocol,
    make("strong", "", PROTOCOLS[door.protocol]),
    make("span", "", ` ${brief(door.rates.at(-1) ?? 0)}/s`),
    note(`${door.address} · ${whole(door.connections)} open`))));
}

function describeTable(table) {
  if (table.error) return note(table.error, "bad");
  if (table.logical_tables !== null) return note(counted(table.logical_tables, "logical table"));
  const kind = table.key.length ? `key ${table.key.join(", ")}` : "append table";
  const partitions = table.partitions > 1 ? [counted(table.partitions, "partition")] : [];
  const job = table.maintained_by_job === null ? [] : [
    `Tarn is standing back for the job ${table.maintained_by_job}; write-only=true hands it the upkeep`,
  ];
  return note([kind, counted(table.columns, "column"), ...partitions, ...job].join(" · "));
}

function snapshots({ earliest_snapshot: earliest, latest_snapshot: latest }) {
  return latest ? [whole(latest), note(`${whole(latest - earliest + 1)} kept`)] : "–";
}

function sortedRuns({ max_sorted_runs: runs, buckets }) {
  const classes = runs >= MANY_SORTED_RUNS && "badge warn";
  return runs ? [make("span", classes, whole(runs)), note(counted(buckets, "bucket"))] : "–";
}

function tiers(table) {
  const size = sizeOf(table);
  const shares = [["hot", table.hot_bytes], ["cold", table.cold_bytes]].filter(([, part]) => part);
  const pieces = shares.map(([tier, part]) => {
    const piece = make("span", tier);
    piece.style.width = `max(2px, ${(100 * part) / size}%)`;
    return piece;
  });
  const words = shares.map(([tier, part]) => `${percent(part, size)} ${tier}`);
  return size ? [make("div", "bar", ...pieces), note(words.join(" · "))] : "–";
}

function keysAsked({ lookup_hits: hits, lookup_misses: misses }) {
  const asked = hits + misses;
  return asked ? [brief(asked), note(`${percent(hits, asked)} found`)] : "–";
}

function drawTables({ tables: all, unread_tables: unread }) {
  const newestFirst = (one, other) => other.latest_time_ms - one.latest_time_ms;
  const tables = all.length > MOST_TABLES ? all.toSorted(newestFirst).slice(0, MOST_TABLES) : all;
  const rest = [
    tables.length < all.length && `These are the ${MOST_TABLES} that were written last.`,
    unread && `Reading ${counted(unread, "more table")}.`,
  ].filter(Boolean);
  const none = "No tables yet. Import a file into a folder of the warehouse, and it appears here.";
  const files = (table) => counted(table.hot_files + table.cold_files, "file");
  put("tables", ...rest.map(empty), !tables.length ? (unread ? "" : empty(none)) : grid(tables, [
    ["Table", "name", (table) => [table.name, describeTable(table)]],
    ["Snapshot", "number", snapshots],
    ["Last commit", "number", (table) => (table.latest_snapshot ? ago(table.latest_time_ms) : "–")],
    ["Stored rows", "number", (table) => whole(table.stored_rows)],
    ["Sorted runs", "number", sortedRuns],
    ["Size", "number", (table) => [bytes(sizeOf(table)), note(files(table))]],
    ["Tiers", "tight", tiers],
    ["Cache", "number", (table) => (table.cache_bytes ? bytes(table.cache_bytes) : "–")],
    ["Keys asked", "number", keysAsked],
  ]));
}

function describeWork(event) {
  if (event.error) return make("span", "bad", event.error);
  const verbs = { compact: "merged", cluster: "sorted", offload: "moved", clean: "dropped" };
  const input = `${counted(event.input_files, "file")} (${bytes(event.input_bytes)})`;
  return [
    event.tasks && `${verbs[event.service]} ${input}`,
    event.snapshots_expired && `expired ${counted(event.snapshots_expired, "snapshot")}`,
    event.manifests_merged && `merged ${counted(event.manifests_merged, "manifest")}`,
    event.files_deleted && `deleted ${counted(event.files_deleted, "file")}`,
  ].filter(Boolean).join(", ");
}

function drawMaintenance({ maintenance, maintenance_interval_ms: interval }) {
  const none = interval === null
    ? "This server does not run maintenance."
    : `Nothing was due yet. Tables are checked every ${duration(interval)}.`;
  put("maintenance", !maintenance.length ? empty(none) : grid(maintenance, [
    ["When", "tight", (event) => ago(event.time_ms)],
    ["Table", "name", (event) => event.table],
    ["Service", "", (event) => event.service],
    ["Work", "", describeWork],
  ]));
}

function lag(consumer) {
  if (consumer.expired) return make("span", "badge bad", "expired");
  if (consumer.lag_snapshots === 0) return make("span", "badge good", "up to date");
  return [counted(consumer.lag_snapshots, "snapshot"), note(`${duration(consumer.lag_ms)} behind`)];
}

function drawConsumers({ tables }) {
  const all = tables.flatMap((table) => table.consumers.map((one) => ({ ...one, table })));
  put("consumers", !all.length ? empty("No table has a named consumer.") : grid(all, [
    ["Consumer", "name", (consumer) => [consumer.name, note(consumer.table.name)]],
    ["Next snapshot", "number", (consumer) => whole(consumer.next_snapshot)],
    ["Lag", "number", lag],
  ]));
}

function drawErrors({ errors }) {
  const who = (error) => [error.user, PROTOCOLS[error.protocol]].filter(Boolean).join(" by ");
  put("errors", !errors.length ? empty("None since the server started.") : grid(errors, [
    ["When", "tight", (error) => ago(error.time_ms)],
    ["Who", "", (error) => who(error) || "the server"],
    ["Cause", "cause", (error) => [error.message, note(error.request || error.table)]],
  ]));
}

function describeJob(job) {
  const roles = [job.writes && "writes", job.maintains && "compacts"].filter(Boolean).join(" and ");
  return [roles, job.through_catalog && "through the catalog"].filter(Boolean).join(" ");
}

function drawWriters({ tables }) {
  const all = tables.flatMap((table) => [
    ...table.sources.map((source) => ({
      table, name: source.name, kind: "mirror",
      state: [`${duration(source.lag_ms)} behind`, note(`at ${source.offset}`)],
    })),
    ...table.other_writers.map((job) => ({
      table, name: job.user, kind: describeJob(job),
      state: [job.at_work ? "at work" : "quiet", note(`last commit ${ago(job.last_commit_ms)}`)],
    })),
  ]);
  put("writers", !all.length ? empty("No table has a mirror, or another engine's job.") : grid(all, [
    ["Table", "name", (writer) => writer.table.name],
    ["Writer", "cause", (writer) => [writer.name, note(writer.kind)]],
    ["State", "number", (writer) => writer.state],
  ]));
}

function drawLookupForm({ tables }) {
  const keyed = tables.filter((table) => table.key.length && table.logical_tables === null);
  const choice = byId("lookup-table");
  const chosen = choice.value;
  put("lookup-table", ...keyed.map((table) => new Option(table.name, table.name)));
  choice.selectedIndex = Math.max(0, keyed.findIndex((table) => table.name === chosen));
  byId("lookup-key").placeholder = keyed[choice.selectedIndex]?.key.join() ?? "No table has a key";
  for (const control of byId("lookup").elements) control.disabled = !keyed.length;
}

function showState(classes, text) {
  byId("state").className = `badge ${classes}`;
  put("state", text);
}

function draw() {
  put("warehouse", shown.warehouse);
  put("version", `Tarn ${shown.version}`);
  put("problem", shown.error ?? "");
  byId("problem").hidden = !shown.error;
  const uptime = duration(shown.now_ms - shown.started_ms);
  showState("good", `Serving${shown.read_only ? " read-only" : ""} for ${uptime}`);
  const parts = [
    drawTotals, drawPlot, drawTables, drawMaintenance, drawConsumers, drawErrors, drawWriters,
    drawLookupForm,
  ];
  for (const part of parts) part(shown);
}

// Talking to the server

// A page that was opened with a password in its address may not fetch relative to that.
const ask = (path) => fetch(new URL(path, location.origin + location.pathname));

// The members of a JSON object with their values as written: parsing would round large integers.
function membersOf(json) {
  const members = [];
  let [depth, start, name] = [0, 0, null];
  for (const { 0: token, index } of json.matchAll(/"(?:[^"\\]|\\.)*"|[[\]{},:]/g)) {
    if (depth === 1 && token === ":") start = index + 1;
    if (depth === 1 && token[0] === '"') name ??= JSON.parse(token);
    if (depth === 1 && (token === "," || token === "}")) {
      members.push([name, json.slice(start, index)]);
      name = null;
    }
    depth += { "{": 1, "[": 1, "}": -1, "]": -1 }[token] ?? 0;
  }
  return members;
}

function showValue(json) {
  if (json === "null") return note("null");
  return make("code", "", json[0] === '"' ? JSON.parse(json) : json);
}

async function answerTo(table, key) {
  const reply = await ask(`v1/tables/${encodeURIComponent(table)}/rows/${encodeURIComponent(key)}`);
  const text = await reply.text();
  if (!reply.ok) return [make("p", reply.status === 404 ? "empty" : "bad", JSON.parse(text).error)];
  const rows = membersOf(text).map(([name, json]) =>
    make("tr", "", make("td", "", name), make("td", "", showValue(json))));
  return [make("table", "", ...rows), note(`At snapshot ${reply.headers.get("Tarn-Snapshot")}`)];
}

async function lookUp(event) {
  event.preventDefault();
  const failure = () => [make("p", "bad", "The server did not answer.")];
  const answer = await answerTo(byId("lookup-table").value, byId("lookup-key").value).catch(failure);
  put("answer", ...answer);
}

async function refresh() {
  try {
    if (!document.hidden) {
      const reply = await ask("v1/status");
      if (!reply.ok) throw new Error(reply.statusText);
      shown = await reply.json();
      draw();
    }
  } catch {
    showState("bad", `No answer since ${new Date(shown.now_ms).toLocaleTimeString()}`);
  }
  setTimeout(refresh, REFRESH_MS);
}

byId("lookup").addEventListener("submit", lookUp);
byId("lookup-table").addEventListener("change", () => drawLookupForm(shown));
addEventListener("resize", () => drawPlot(shown));
draw();
setTimeout(refresh, REFRESH_MS);
