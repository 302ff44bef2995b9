// @ts-check
// Words and numbers for people.

/** @param {number} value */
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });

/** @param {number} many @param {string} noun */
export const count = (many, noun) => `${number(many)} ${noun}${many === 1 ? "" : "s"}`;

/** @param {number} millis */
export function length(millis) {
  const seconds = Math.max(0, Math.floor(millis / 1000)),
    minutes = Math.floor(seconds / 60),
    hours = Math.floor(minutes / 60);
  if (seconds < 60) return `${seconds}s`;
  if (minutes < 60) return `${minutes}m`;
  if (hours < 48) return hours < 10 && minutes % 60 ? `${hours}h ${minutes % 60}m` : `${hours}h`;
  return `${number(Math.round(hours / 24))}d`;
}

/** Is length for something that may be brief. @param {number} millis */
export function took(millis) {
  if (millis < 1000) return `${millis.toFixed(millis < 1 ? 2 : 0)} ms`;
  return millis < 60_000 ? `${(millis / 1000).toFixed(1)} s` : length(millis);
}

/** @param {number} mebibytes */
export const memory = (mebibytes) => (mebibytes < 1024 ? `${number(mebibytes)} MiB` : `${number(mebibytes / 1024)} GiB`);

/** @param {number} at */
export const clock = (at) => new Date(at).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });

/** Turns FallingAsleep into "Falling asleep". @param {string} state */
export const words = (state) => state.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);

const kindNames = new Map([
  ["SleepGroup", "Group"],
  ["RedroidInstance", "Device"],
  ["RedroidTask", "Task"],
  ["Instance", "Machine"],
  ["FlowModule", "Module"],
]);

/** @param {string} kind */
export const kindName = (kind) => kindNames.get(kind) ?? kind;

/** @typedef {"awake" | "waking" | "dozing" | "asleep" | "stopped" | "failed"} Tone */

/** @type {Map<string, Tone>} */
const tones = new Map(
  /** @type {[Tone, string[]][]} */ ([
    ["awake", ["Running", "Ready", "Succeeded", "SucceededAfterRetry", "True"]],
    ["waking", ["Starting", "Waking", "NotReady", "Pending", "Active"]],
    ["dozing", ["Dozing"]],
    ["asleep", ["Asleep", "FallingAsleep"]],
    ["failed", ["Failed"]],
  ]).flatMap(([tone, states]) => states.map((state) => [state, tone])),
);

/** @param {string} state */
export const toneOf = (state) => tones.get(state) ?? "stopped";
