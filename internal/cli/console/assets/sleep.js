// @ts-check
// What the rows say of sleep: when, how much it saved, and how long wakes took.
/** @import {Tone} from "./format.js" */
/** @import {Row} from "./types.js" */
import { toneOf } from "./format.js";

/** Leaves out what cannot sleep, and Environments, whose members would count twice. @param {Row[]} rows */
export const sleepers = (rows) => rows.filter((row) => row.power && row.kind !== "Environment");

/**
 * Returns the states of a row between two times. What came before the first known change is left out.
 * @param {Row} row @param {number} from @param {number} now
 */
export function stretches(row, from, now) {
  /** @type {{state: string, tone: Tone, start: number, end: number}[]} */
  const found = [];
  const changes = [...(row.history ?? [])];
  if (row.since && changes.at(-1)?.state !== row.state) changes.push({ state: row.state, at: row.since });
  let start = from;
  changes.forEach(({ state, at }, i) => {
    start = Math.max(start, at);
    const end = Math.min(now, changes[i + 1]?.at ?? now);
    if (end > start) found.push({ state, tone: toneOf(state), start, end });
  });
  return found;
}

/** Returns each wake whose two ends are known to the millisecond. @param {Row} row */
export function wakes({ history = [] }) {
  return history.flatMap((began, i) => {
    const ended = history[i + 1];
    return began.state === "Waking" && ended?.state === "Running" && began.exact && ended.exact
      ? [{ at: began.at, took: ended.at - began.at }]
      : [];
  });
}

/** Totals as power.Saved does, with the present sleeps included. @param {Row[]} rows @param {number} now */
export function savings(rows, now) {
  const total = { millis: 0, dozingMillis: 0, cpuHours: 0, gibHours: 0, freedCPU: 0, freedMiB: 0 };
  for (const { power = {}, state, since } of rows) {
    const { saved, freedMilliCPU = 0, freedMemoryMiB = 0, freedSince = since } = power;
    const seconds = freedSince ? Math.max(0, now - freedSince) / 1000 : 0;
    total.millis += ((saved?.seconds ?? 0) + (state === "Asleep" ? seconds : 0)) * 1000;
    total.dozingMillis += ((saved?.dozingSeconds ?? 0) + (state === "Dozing" ? seconds : 0)) * 1000;
    total.cpuHours += ((saved?.cpuMilliSeconds ?? 0) + seconds * freedMilliCPU) / 1000 / 3600;
    total.gibHours += ((saved?.memoryMiBSeconds ?? 0) + seconds * freedMemoryMiB) / 1024 / 3600;
    total.freedCPU += freedMilliCPU / 1000;
    total.freedMiB += freedMemoryMiB;
  }
  return total;
}
