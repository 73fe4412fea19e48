import { createSvgElement } from "./dom.js";

const createCirclePath = (x, y, radius) =>
  `M${x - radius} ${y}a${radius} ${radius} 0 1 0 ${2 * radius} 0a${radius} ${radius} 0 1 0 ${-2 * radius} 0`;

const ICON_PATHS = {
  add: "M12 5v14M5 12h14",
  alert: `${createCirclePath(12, 12, 9)}M12 7.5v5.5M12 16.5v.01`,
  box: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  close: "M6 6l12 12M18 6L6 18",
  compare: "M3 6h7v12H3zM14 6h7v12h-7z",
  copies: "M9 9h11v11H9zM15 5V4H4v11h1",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  enlarge: "M14 4h6v6M20 4l-6 6M10 20H4v-6M4 20l6-6",
  filter: "M4 7h16M7 12h10M10 17h4",
  folder: "M3 5h6l2 3h10v11H3z",
  images: `M4 4h16v16H4zM4 17l5-5 4 4 3-3 4 4${createCirclePath(15, 8.5, 1)}`,
  info: `${createCirclePath(12, 12, 9)}M12 11v5.5M12 7.5v.01`,
  left: "M14.5 6l-6 6 6 6",
  right: "M9.5 6l6 6-6 6",
  eye: `M2.5 12S6 5.5 12 5.5s9.5 6.5 9.5 6.5-3.5 6.5-9.5 6.5S2.5 12 2.5 12z${createCirclePath(12, 12, 2.5)}`,
  link: "M10 7H8a5 5 0 0 0 0 10h2M14 7h2a5 5 0 0 1 0 10h-2M9 12h6",
  retry: "M19.5 13a7.5 7.5 0 1 1-2.2-6.3L20 9M20 4v5h-5",
  check: "M5 13l4.5 4.5L19 7",
  search: `${createCirclePath(11, 11, 6.5)}M16 16l4.5 4.5`,
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
  undo: "M8 5L4 9l4 4M4 9h10a5.5 5.5 0 0 1 0 11h-4",
  upload: "M12 16V5M7 9l5-5 5 5M5 20h14",
  user: `${createCirclePath(12, 8, 4)}M4.5 20a7.5 6 0 0 1 15 0`,
};

/** Returns the decorative SVG icon for `name`, a key of `ICON_PATHS`. */
export function createIcon(name) {
  return createSvgElement(
    "svg.icon",
    { viewBox: "0 0 24 24", "aria-hidden": "true" },
    createSvgElement("path", { d: ICON_PATHS[name] }),
  );
}
