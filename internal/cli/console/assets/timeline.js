// @ts-check
// Awake and asleep over time.
/** @import {Tone} from "./format.js" */
/** @import {Row} from "./types.js" */
import { h } from "preact";
import { useState } from "preact/hooks";
import { clock, dateAndTime, length, took, words } from "./format.js";
import { stretches } from "./sleep.js";

/** @type {[Tone, string][]} In the order in which they stack. */
export const tones = [
  ["awake", "Awake"],
  ["waking", "Waking"],
  ["failed", "Failed"],
  ["dozing", "Dozing"],
  ["asleep", "Asleep"],
  ["stopped", "Stopped"],
];

const minute = 60_000,
  hour = 60 * minute,
  spans = [minute, 10 * minute, hour, 6 * hour, 24 * hour];

/** Returns how far back timelines go, and its control. Until the user chooses, that is an hour, or less if less is known. @param {Row[]} rows @param {number} now @param {number[]} [longer] */
export function useSpan(rows, now, longer = []) {
  const offered = [...spans, ...longer];
  const [chosen, setSpan] = useState(Number(sessionStorage.getItem("span")));
  const known = now - rows.reduce((first, row) => Math.min(first, row.history?.[0]?.at ?? now), now);
  const span = offered.find((one) => one === chosen) ?? (spans.find((one) => one >= Math.min(known, hour)) ?? hour);
  /** @param {number} millis */
  const choice = (millis) =>
    h(
      "button",
      { "aria-pressed": millis === span, onClick: () => (sessionStorage.setItem("span", String(millis)), setSpan(millis)) },
      length(millis),
    );
  return { span, control: h("div", { class: "segmented", role: "group", "aria-label": "How far back" }, offered.map(choice)) };
}

/** @param {Row} row @param {number} span @param {number} now */
export function strip(row, span, now) {
  const from = now - span,
    parts = stretches(row, from, now);
  const asleep = parts.reduce((sum, part) => sum + (part.tone === "asleep" ? part.end - part.start : 0), 0);
  return h(
    "div",
    { class: "strip", role: "img", "aria-label": `Asleep for ${length(asleep)} of the last ${length(span)}` },
    parts.map(({ state, tone, start, end }) =>
      h("i", {
        class: tone,
        title: `${words(state)} from ${dateAndTime(start)}, for ${took(end - start)}`,
        style: { left: `${(100 * (start - from)) / span}%`, width: `${(100 * (end - start)) / span}%` },
      }),
    ),
  );
}

/** @param {number} span @param {number} now */
export const axis = (span, now) =>
  h(
    "div",
    { class: "axis", "aria-hidden": true },
    [1, 0.75, 0.5, 0.25, 0].map((back) =>
      h("span", null, back === 0 ? "now" : span === minute || span > 24 * hour ? `${length(span * back)} ago` : clock(now - span * back)),
    ),
  );

const columns = 90;

/** Stacks how many rows were in each state, at even steps. @param {Row[]} rows @param {number} span @param {number} now */
export function chart(rows, span, now) {
  const from = now - span,
    step = span / columns;
  const counts = new Map(tones.map(([tone]) => [tone, new Int32Array(columns)]));
  for (const row of rows) {
    for (const { tone, start, end } of stretches(row, from, now)) {
      const of = counts.get(tone),
        last = Math.min(columns, Math.floor((end - from) / step + 1e-6));
      for (let i = Math.floor((start - from) / step); of && i < last; i++) of[i] = (of[i] ?? 0) + 1;
    }
  }
  return h(
    "div",
    { class: "chart", role: "img", "aria-label": `How many were awake and asleep in the last ${length(span)}` },
    Array.from({ length: columns }, (_, i) => {
      const parts = tones.map(([tone, label]) => ({ tone, label, many: counts.get(tone)?.[i] ?? 0 })).filter((part) => part.many > 0);
      return h(
        "div",
        { title: parts.map((part) => `${part.many} ${part.label.toLowerCase()}`).join(", ") || "not known" },
        parts.map((part) => h("i", { class: part.tone, style: { height: `${(100 * part.many) / rows.length}%` } })),
      );
    }),
  );
}
