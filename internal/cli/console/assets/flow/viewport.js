// @ts-check
// Zooms and pans the graph. It fits the whole graph until the user chooses a zoom.
/** @import {Layout} from "./layout.js" */
import { useLayoutEffect, useRef, useState } from "preact/hooks";

const smallest = 0.05;
const largest = 2;

/** @param {Layout} layout */
export function useViewport(layout) {
  const frame = useRef(/** @type {HTMLDivElement | null} */ (null));
  const [room, setRoom] = useState({ width: 1, height: 1 });
  const [chosen, setChosen] = useState(0);
  useLayoutEffect(() => {
    // The parent's size does not change when scroll bars come and go.
    const outer = frame.current?.parentElement;
    if (!outer) return undefined;
    const measure = () => setRoom({ width: outer.clientWidth - 2, height: outer.clientHeight - 2 });
    const observer = new ResizeObserver(measure);
    observer.observe(outer);
    measure();
    return () => observer.disconnect();
  }, []);
  const zoom = chosen || Math.max(smallest, Math.min(1, room.width / layout.width, room.height / layout.height));

  // A zoom keeps the middle of the view where it is.
  const middle = useRef(/** @type {{x: number, y: number} | undefined} */ (undefined));
  useLayoutEffect(() => {
    const view = frame.current;
    const kept = middle.current;
    middle.current = undefined;
    if (view && kept) view.scrollTo(kept.x * view.scrollWidth - view.clientWidth / 2, kept.y * view.scrollHeight - view.clientHeight / 2);
  }, [zoom]);
  /** @param {number} factor */
  const zoomBy = (factor) => {
    const view = frame.current;
    if (!view) return;
    middle.current = {
      x: (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth,
      y: (view.scrollTop + view.clientHeight / 2) / view.scrollHeight,
    };
    setChosen(Math.max(smallest, Math.min(largest, zoom * factor)));
  };
  /** A pinch on a touchpad comes as the wheel with Ctrl. @param {WheelEvent} event */
  const onWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoomBy(Math.exp(-event.deltaY / 400));
  };
  return { frame, zoom, zoomBy, onWheel, fit: () => setChosen(0) };
}
