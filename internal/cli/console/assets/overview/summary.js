// @ts-check
// The figures above the overview. They are of the rows that the filters leave.
/** @import {ComponentChildren} from "preact" */
/** @import {Row} from "../types.js" */
import { h } from "preact";
import { count, length, memory, number, took } from "../format.js";
import { savings, sleepers, wakes } from "../sleep.js";
import { axis, chart, tones } from "../timeline.js";

/** @param {string} label @param {string} value @param {string} unit @param {string} note */
export const figure = (label, value, unit, note) =>
  h("div", { class: "figure" }, h("h2", null, label), h("p", null, h("b", null, value), ` ${unit}`), h("small", null, note));

/** @param {Row[]} all @param {number} span @param {ComponentChildren} spanControl @param {number} now */
export function summary(all, span, spanControl, now) {
  const rows = sleepers(all),
    saved = savings(rows, now),
    asleep = rows.filter((row) => row.state === "Asleep").length;
  const dozing = rows.filter((row) => row.state === "Dozing").length;
  const ofAll = `of ${number(rows.length)}${dozing > 0 ? `, and ${number(dozing)} dozing` : ""}`;
  const times = rows
    .flatMap(wakes)
    .filter((wake) => wake.at >= now - span)
    .map((wake) => wake.took)
    .sort((a, b) => a - b);
  const median = times[(times.length - 1) >> 1];
  return h(
    "section",
    { class: "card summary", "aria-label": "Summary" },
    h(
      "div",
      { class: "figures" },
      figure("Asleep", number(asleep), ofAll, `${length(saved.millis)} slept in all`),
      figure("Freed now", number(saved.freedCPU), "CPU", `and ${memory(saved.freedMiB)} of memory`),
      figure("Saved so far", number(saved.cpuHours), "CPU-hours", `and ${number(saved.gibHours)} GiB-hours`),
      median === undefined
        ? figure("Wake time", "–", "", `no wakes in the last ${length(span)}`)
        : figure("Wake time", took(median), "median", `${count(times.length, "wake")}, slowest ${took(times.at(-1) ?? 0)}`),
    ),
    h(
      "div",
      { class: "history" },
      h(
        "div",
        { class: "bar" },
        h(
          "div",
          { class: "legend" },
          tones.map(([tone, label]) => h("span", { class: tone }, label)),
        ),
        spanControl,
      ),
      chart(rows, span, now),
      axis(span, now),
    ),
  );
}
