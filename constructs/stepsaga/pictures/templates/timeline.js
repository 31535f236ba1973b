// Users' text is added to the document only by `element`, as text nodes, so it is never read as HTML.
const $ = (selector) => document.querySelector(selector);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const packed = new Blob([Uint8Array.from(atob($("#data").textContent), (c) => c.charCodeAt(0))]);
const data = await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).json();

function fromPool(number) {
  const entry = data.pool[number];
  return typeof entry === "string" ? entry : entry.map(fromPool);
}

function rows([times, lines]) {
  const list = element("div", "rows");
  lines.forEach((line, place) => list.append(row(times[place], line)));
  return list;
}

function row(time, [state, sign, subject, text, steps, values, parts]) {
  const cells = [element("span", "time", time), element("span", "sign", sign), element("b", "", subject)];
  const opens = values.length || parts[0].length;
  const head = element(opens ? "summary" : "div", "line", ...cells, element("span", "", text));
  const made = element(opens ? "details" : "div", "row", head);
  Object.assign(made.dataset, { state, steps });
  const pairs = () => values.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", element("pre", "", value))]);
  // A folded line can hold thousands of attempts, so they are built when it is first opened.
  made.addEventListener("toggle", () => made.append(values.length ? element("dl", "", ...pairs()) : rows(parts)), { once: true });
  return made;
}

function showTimeline(sections) {
  const shown = sections.filter(([, [times]]) => times.length);
  $("#timeline").replaceChildren(...shown.flatMap(([heading, lines]) => [heading && element("h3", "", heading), rows(lines)]));
  const subjects = shown.flatMap(([, [, lines]]) => lines.map((line) => line[2].length));
  $("#timeline").style.setProperty("--subject", `${subjects.reduce((a, b) => Math.max(a, b), 0)}ch`);
  // In a large graph, scroll to the first call that went wrong.
  const pane = $(".picture");
  const box = ["stuck", "failed", "rejected", "unknown", "running", "waiting"]
    .map((state) => pane.querySelector(`[data-state="${state}"]`))
    .find(Boolean) ?? pane.querySelector(".box");
  const [at, frame] = [box.getBoundingClientRect(), pane.getBoundingClientRect()];
  pane.scrollBy(at.left + at.width / 2 - frame.left - frame.width / 2, at.top - frame.top - frame.height / 2);
}

$(".picture").addEventListener("click", (event) => {
  const step = event.target.closest("[data-step]")?.dataset.step;
  for (const line of document.querySelectorAll(".row")) line.classList.toggle("picked", line.dataset.steps.split(" ").includes(step));
  $(".picked")?.scrollIntoView({ block: "nearest" });
});
