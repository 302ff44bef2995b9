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
  // It never rounds up, since it may say how long some data has left.
  const days = Math.floor(hours / 24);
  return days < 10 && hours % 24 ? `${days}d ${hours % 24}h` : `${number(days)}d`;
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

/** @param {number | string} at */
export const dateAndTime = (at) => new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Fits a message that is also for the command line to a page: times are local, and a button takes the place of its command. @param {string} [message] */
export const forPage = (message = "") =>
  message
    .replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g, dateAndTime)
    .replace(/run: dormouse (wake|sleep|suspend|resume)\b[^;]*/g, (_, verb) => `press ${verb[0].toUpperCase()}${verb.slice(1)}`)
    .replace(/see why with: kubectl logs[^;]*/g, "see why in Logs");

/** Turns FallingAsleep into "Falling asleep". @param {string} state */
export const words = (state) => state.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);

const kindNames = new Map([
  ["SleepGroup", "Group"],
  ["RedroidInstance", "Device"],
  ["RedroidTask", "Task"],
  ["Instance", "Machine"],
  ["FlowModule", "Module"],
  ["PreviewClass", "Preview class"],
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
