// The file fields that a filter can name, with their form controls and display text.

import { formatCaptureTime, formatDimensions, formatFileSize } from "../ui/format.js";

const TEXT_COMPARISONS = ["is", "is not", "is one of", "exists", "is missing"];
const SIZE_COMPARISONS = ["is at least", "is at most", "is more than", "is less than", "is", "is not"];
const DATE_COMPARISONS = [
  ...["is", "is not", "is on or after", "is on or before"],
  ...["is after", "is before", "exists", "is missing"],
];

/** The keys equal `lookalike.domain.file_fields.FORMATS`. */
export const FORMAT_LABELS = {
  jpeg: "JPEG",
  png: "PNG",
  gif: "GIF",
  webp: "WebP",
  bmp: "BMP",
  tiff: "TIFF",
  heic: "HEIC",
  avif: "AVIF",
  jxl: "JPEG XL",
  jpeg2000: "JPEG 2000",
  raw: "Camera raw",
  pdf: "PDF",
};

/** By field name. `valueType` is that of `createClause`; `choices` replaces the value's `<input>` with a `<select>`. */
export const FILE_FIELDS = {
  $taken_at: {
    label: "Date taken",
    comparisons: DATE_COMPARISONS,
    valueType: "date",
    placeholder: "2024-02-15",
    hint: "2024-02-15, 2024-02 or 2024 means that whole day, month or year, on the camera's clock.",
  },
  $camera: {
    label: "Camera",
    comparisons: TEXT_COMPARISONS,
    valueType: "text",
    hint: "The whole name, as an image's details show it.",
  },
  $format: { label: "Format", comparisons: ["is", "is not"], valueType: "text", choices: FORMAT_LABELS },
  $width: { label: "Width", comparisons: SIZE_COMPARISONS, valueType: "number", hint: "In pixels." },
  $height: { label: "Height", comparisons: SIZE_COMPARISONS, valueType: "number", hint: "In pixels." },
  $sha256: {
    label: "Checksum",
    comparisons: ["is", "is not", "is one of"],
    valueType: "text",
    hint: "The file's SHA-256, as an image's details show it.",
  },
};

/** Returns `[label, text]` for the capture time, camera, format and sizes of `image`. `text` is null if unknown. */
export function formatFileFields(image) {
  const { taken_at: captureTime, camera, format } = image.file ?? {};
  return [
    [FILE_FIELDS.$taken_at.label, captureTime && formatCaptureTime(captureTime)],
    [FILE_FIELDS.$camera.label, camera],
    [FILE_FIELDS.$format.label, FORMAT_LABELS[format] ?? format],
    ["Size", image.width && `${formatDimensions(image)} pixels`],
    ["File", image.bytes == null ? null : formatFileSize(image.bytes)],
  ];
}
