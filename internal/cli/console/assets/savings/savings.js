// @ts-check
// The page that says what sleeping and dozing have released, in money.
/** @import {Line, Report} from "../types.js" */
import { Fragment, h } from "preact";
import { call, fetchFile, saveFile } from "../api.js";
import { count, dateAndTime, kindName, number } from "../format.js";
import { useAction, useClock, useKept, useLoad } from "../hooks.js";
import { figure } from "../overview/summary.js";
import { blank, button, failed, loading, select, table, unavailable } from "../widgets.js";
import { Advice } from "./advice.js";

const monthsOffered = 24;
const linesShown = 200;
const secondsBetweenLoads = 30;
const day = 24 * 3600_000;

/** Returns each period as a query, with its name. Months are in UTC, as the record is. @returns {[string, string][]} */
function periods() {
  const now = new Date();
  /** @type {[string, string][]} */
  const months = Array.from({ length: monthsOffered }, (_, back) => {
    const month = new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - back));
    const name = month.toLocaleDateString("en", { month: "long", year: "numeric", timeZone: "UTC" });
    return [`month=${month.toISOString().slice(0, 7)}`, [`This month, ${name}`, `Last month, ${name}`][back] ?? name];
  });
  return [...months.slice(0, 2), ["since=30d", "The last 30 days"], ["since=365d", "The last year"], ...months.slice(2)];
}

/** @param {Report} report @param {number} amount */
const money = (report, amount) => amount.toLocaleString("en", { style: "currency", currency: report.currency });

/** Stacks what sleeping and dozing released, as parts of most. @param {Line} line @param {number} most @param {"width" | "height"} side */
const parts = (line, most, side) => [
  h("i", { class: "asleep", style: { [side]: `${(100 * line.sleepPrice) / most}%` } }),
  h("i", { class: "dozing", style: { [side]: `${(100 * line.dozePrice) / most}%` } }),
];

/** @param {Line[]} lines */
const highest = (lines) => lines.reduce((most, line) => Math.max(most, line.price), Number.MIN_VALUE);

/** @param {Report} report */
function byDay(report) {
  const recorded = new Map(report.days.map((line) => [line.name, line]));
  const most = highest(report.days);
  const columns = [];
  for (let at = Date.parse(report.from); at <= Date.parse(report.to); at += day) {
    const name = new Date(at).toISOString().slice(0, 10);
    const line = recorded.get(name);
    columns.push(h("div", { title: `${name}: ${line ? money(report, line.price) : "not recorded"}` }, line && parts(line, most, "height")));
  }
  return h(
    "div",
    { class: "history" },
    h(
      "div",
      { class: "bar" },
      h("div", { class: "legend" }, h("span", { class: "asleep" }, "By sleeping"), h("span", { class: "dozing" }, "By dozing")),
      h("small", null, `At most ${money(report, most)} a day`),
    ),
    h("div", { class: `chart days ${columns.length > 100 ? "dense" : ""}`, role: "img", "aria-label": "The price of each day" }, columns),
    h("div", { class: "axis" }, h("span", null, report.from), h("span", null, report.to)),
  );
}

/** @param {Report} report */
function totals(report) {
  const { total } = report;
  const resting = total.asleepHours + total.dozingHours;
  const share = Math.round((100 * resting) / (resting + total.runningHours || 1));
  return h(
    "section",
    { class: "card summary", "aria-label": "Total" },
    h(
      "div",
      { class: "figures" },
      figure("Requests released", money(report, total.price), "", `in ${count(report.days.length, "recorded day")}`),
      figure("By sleeping", money(report, total.sleepPrice), "", `and ${money(report, total.dozePrice)} by dozing`),
      figure("That is", number(total.cpuHours), "CPU-hours", `and ${number(total.gibHours)} GiB-hours`),
      figure("At rest", `${share}%`, "of the time", `${number(resting)} hours, beside ${number(total.runningHours)} awake`),
    ),
    byDay(report),
  );
}

/** @param {Report} report @param {string} heading */
function byGroup(report, heading) {
  const most = highest(report.lines);
  /** @param {Line} line */
  const cells = (line) => [
    report.by === "kind" ? kindName(line.name) : line.name,
    h("b", null, money(report, line.price)),
    h("div", { class: "share" }, parts(line, most, "width")),
    number(line.cpuHours),
    number(line.gibHours),
    number(line.asleepHours + line.dozingHours),
    number(line.runningHours),
    number(line.stoppedHours),
  ];
  const headings = [heading, "Released", "Share", "CPU-hours", "GiB-hours", "Hours at rest", "Hours awake", "Hours suspended"];
  const left = report.lines.length - linesShown;
  return h(
    "section",
    { class: "card lines", "aria-label": "Savings" },
    table(headings, report.lines.slice(0, linesShown).map(cells)),
    left > 0 && h("p", { class: "padded" }, `The CSV has ${count(left, "further line")}.`),
  );
}

export function Savings() {
  const offered = periods();
  const [chosen, choose] = useKept("savings", { period: offered[0]?.[0] ?? "", by: "namespace" });
  const query = `?${chosen.period}&${new URLSearchParams({ by: chosen.by })}`;
  // The record grows, and the user's rights may change.
  const round = Math.floor(useClock().tick / secondsBetweenLoads);
  const load = async () => ({ query, report: /** @type {Report} */ (await call("GET", `/api/savings${query}`)) });
  const loaded = useLoad(load, [query, round]);
  const download = useAction();
  // The figures of another period must not stand under this one's name.
  const report = loaded.value?.query === query ? loaded.value.report : undefined;
  const keys = new Set([...(loaded.value?.report.labels ?? []).map((key) => `label=${key}`), "namespace", "kind", "owner", chosen.by]);
  /** @param {string} by */
  const nameOf = (by) => by.replace("label=", "").replace(/^./, (first) => first.toUpperCase());

  const saveCSV = () =>
    download.run(async () => saveFile(await fetchFile(`/api/savings/csv${query}`), `savings-${report?.from}-${report?.to}.csv`));
  const content = () => {
    if (loaded.failure) return unavailable(loaded.failure);
    if (!report) return loading();
    if (report.lines.length === 0)
      return blank("moon", "Nothing was recorded", "Nothing that you may see existed in this period. The record is written every few minutes.");
    return [
      totals(report),
      h("small", null, `${report.meaning} Days are in UTC, and are counted up to ${dateAndTime(report.until ?? 0)} of your time.`),
      byGroup(report, nameOf(report.by)),
    ];
  };
  return h(
    Fragment,
    null,
    h(
      "div",
      { class: "bar title" },
      h("h1", null, "Savings"),
      h(
        "div",
        { class: "actions" },
        select("Period", chosen.period, offered, (period) => choose({ ...chosen, period })),
        select(
          "Group",
          chosen.by,
          [...keys].map((by) => [by, `By ${by.replace("label=", "")}`]),
          (by) => choose({ ...chosen, by }),
        ),
        button("Download CSV", saveCSV, { icon: "download", disabled: !report?.lines.length }),
      ),
    ),
    failed(download.failure),
    content(),
    h(Advice, { round }),
  );
}
