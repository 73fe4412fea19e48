// These lists equal those of `lookalike.sources.scanning` and `lookalike.sources.archives`.

export const IMAGE_SUFFIXES = [
  ...[".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif"],
  ...[".tif", ".tiff", ".bmp", ".avif", ".heic", ".heif", ".hif", ".pdf"],
  ...[".jxl", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".jph"],
  ...[".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".rw2", ".rwl"],
  ...[".pef", ".srw", ".3fr", ".fff", ".iiq", ".erf", ".mef", ".mrw", ".x3f"],
];
export const SYSTEM_FILE_NAMES = [
  ...["__macosx", "@eadir", "#recycle", "$recycle.bin", "lost+found", "system volume information"],
  ...["thumbs.db", "ehthumbs.db", "desktop.ini"],
];
export const ARCHIVE_SUFFIXES = [".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst"];

export function hasArchiveSuffix(path) {
  return ARCHIVE_SUFFIXES.some((suffix) => path.toLowerCase().endsWith(suffix));
}

export function hasImageSuffix(path) {
  return IMAGE_SUFFIXES.includes(path.slice(path.lastIndexOf(".")).toLowerCase());
}

/** Returns whether any segment of `path` is hidden or belongs to an operating system. */
export function isSystemPath(path) {
  return path.split("/").some((name) => name.startsWith(".") || SYSTEM_FILE_NAMES.includes(name.toLowerCase()));
}
