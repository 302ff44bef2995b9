// @ts-check
import { h } from "preact";

/** Strokes on a square of 16. */
const strokes = new Map(
  Object.entries({
    Application: "M2 3.5h12v9H2zM2 6.2h12",
    SleepGroup: "M2 2h5v5H2zM9 2h5v5H9zM2 9h5v5H2zM9 9h5v5H9z",
    RedroidInstance: "M4.5 1.5h7v13h-7zM7.2 12.3h1.6",
    Instance: "M2 2.5h12v8.5H2zM5.5 14h5M8 11v3M4.5 5l2 1.7-2 1.7",
    Devenv: "M8 1.5l5.7 3.2v6.6L8 14.5l-5.7-3.2V4.7zM8 8V4.8M8 8l2.8 1.7M8 8L5.2 9.7",
    Environment: "M8 2l6.5 3.2L8 8.4 1.5 5.2zM1.5 8.2L8 11.4l6.5-3.2M1.5 11L8 14.2l6.5-3.2",
    Preview: "M1.5 8C4.5 2.7 11.5 2.7 14.5 8c-3 5.3-10 5.3-13 0M8 6a2 2 0 100 4 2 2 0 000-4",
    Flow: "M5.5 1.5h5v4h-5zM1.5 10.5h5v4h-5zM9.5 10.5h5v4h-5zM8 5.5V8M4 10.5V8h8v2.5",
    FlowModule: "M2.5 5.5h3.2c-1.4-4 4-4 2.6 0h3.2v3c4-1.4 4 4 0 2.6v2.4h-9z",
    RedroidTask: "M2.5 2.5h11v11h-11zM5.3 8.2l2 2 3.5-4.2",
    Snapshot: "M2 5.5h2.5L6 3.5h4l1.5 2H14v7.5H2zM8 7a2 2 0 1 0 0 4 2 2 0 0 0 0-4",
    Fleet: "M2 2.5h12v4.5H2zM2 9h12v4.5H2zM4.5 4.8v.1M4.5 11.3v.1",
    Disk: "M2.5 4c0-2.7 11-2.7 11 0s-11 2.7-11 0v8c0 2.7 11 2.7 11 0V4",
    Network: "M8 1.5a6.5 6.5 0 100 13 6.5 6.5 0 000-13c-3.6 3-3.6 10 0 13 3.6-3 3.6-10 0-13M1.5 8h13",
    search: "M7 2.5a4.5 4.5 0 100 9 4.5 4.5 0 000-9M10.3 10.3L14 14",
    plus: "M8 3v10M3 8h10",
    minus: "M3 8h10",
    sun: "M8 5.2a2.8 2.8 0 100 5.6 2.8 2.8 0 000-5.6M8 1v1.6M8 13.4V15M1 8h1.6M13.4 8H15M3 3l1.2 1.2M11.8 11.8L13 13M3 13l1.2-1.2M11.8 4.2L13 3",
    moon: "M13.5 9.7A5.8 5.8 0 016.3 2.5a5.8 5.8 0 107.2 7.2",
    pause: "M5.5 3v10M10.5 3v10",
    play: "M4.5 2.8v10.4L13 8z",
    lock: "M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 015 0V7",
    alert: "M8 2l6.5 11.5h-13zM8 6.5v3.2M8 11.6v.1",
    plug: "M5.5 1.5v3M10.5 1.5v3M3.5 4.5h9v3a4.5 4.5 0 01-9 0zM8 12v2.5",
    download: "M8 2v8M4.5 7L8 10.5 11.5 7M2.5 13.5h11",
    undo: "M5.5 3L2.5 6l3 3M2.5 6h7a3.7 3.7 0 010 7.4H6",
    redo: "M10.5 3l3 3-3 3M13.5 6h-7a3.7 3.7 0 000 7.4H10",
    fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
    // The sorts of a flow's nodes.
    trigger: "M9 1.5L3.5 9H8l-1 5.5L12.5 7H8z",
    cluster: "M8 1.5l5.7 3.2v6.6L8 14.5l-5.7-3.2V4.7zM8 6a2 2 0 100 4 2 2 0 000-4",
    send: "M14 2L2 6.8l4.8 2.4L9.2 14zM6.8 9.2L14 2",
    logic: "M8 1.8L14.2 8 8 14.2 1.8 8z",
    show: "M2 3h12v8H7l-3 2.8V11H2z",
    data: "M6 2.5C3.5 2.5 5.5 8 2.5 8c3 0 1 5.5 3.5 5.5M10 2.5c2.5 0 .5 5.5 3.5 5.5-3 0-1 5.5-3.5 5.5",
    module: "M2.5 5.5h3.2c-1.4-4 4-4 2.6 0h3.2v3c4-1.4 4 4 0 2.6v2.4h-9z",
    close: "M4 4l8 8M12 4l-8 8",
  }),
);

/** @param {string} name A kind, or one of the names above. */
export const icon = (name) =>
  h("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: strokes.get(name) ?? "M3 3h10v10H3z" }));
