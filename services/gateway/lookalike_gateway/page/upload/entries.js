// An entry is `{id, file}`. `id` is the filename, or the relative path including the selected directory's name.
// A file of a directory that is not to be uploaded has an `exclusion`, which is `{outcome, reason}`.

import { createElement } from "../ui/dom.js";
import { hasArchiveSuffix, hasImageSuffix, isSystemPath } from "./filenames.js";

const EXCLUSIONS = {
  hidden: { outcome: "skipped", reason: "A hidden or system file." },
  other: { outcome: "skipped", reason: "Not a picture." },
  archive: { outcome: "unsent", reason: "An archive inside a folder is unpacked only if you send it." },
  unreadable: { outcome: "failed", reason: "The browser could not read it." },
};

/** Returns the entry for the file `id` of a directory. `file` is undefined if it could not be opened. */
function createDirectoryEntry(id, file) {
  if (isSystemPath(id)) return { id, file, exclusion: EXCLUSIONS.hidden };
  if (!file) return { id, exclusion: EXCLUSIONS.unreadable };
  if (hasArchiveSuffix(id)) return { id, file, exclusion: EXCLUSIONS.archive };
  // Browsers report no MIME type for some image formats.
  const mayBeImage = hasImageSuffix(id) || !file.type || file.type.startsWith("image/");
  return { id, file, exclusion: mayBeImage ? undefined : EXCLUSIONS.other };
}

/** Opens a file picker with the `<input>` `attributes`. Resolves to the entries, or to null if it is canceled. */
export function chooseFiles(attributes) {
  return new Promise((resolve) => {
    const handlePickerClose = ({ type }) => {
      const entries = [...input.files].map((file) =>
        file.webkitRelativePath ? createDirectoryEntry(file.webkitRelativePath, file) : { id: file.name, file },
      );
      input.remove();
      resolve(type === "cancel" ? null : entries);
    };
    const input = createElement("input", {
      type: "file",
      hidden: true,
      onchange: handlePickerClose,
      oncancel: handlePickerClose,
      ...attributes,
    });
    document.body.append(input);
    input.click();
  });
}

/** Yields an entry for each file under `directory`, recursively, and for each directory that cannot be listed. */
async function* walkDirectory(directory) {
  const reader = directory.createReader();
  const readBatch = () => new Promise((resolve) => reader.readEntries(resolve, () => resolve(undefined)));
  const readFile = (child) => new Promise((resolve) => child.file(resolve, () => resolve(undefined)));
  let children;
  while ((children = await readBatch())?.length) {
    for (const child of children) {
      if (child.isDirectory) yield* walkDirectory(child);
      else yield createDirectoryEntry(child.fullPath.slice(1), await readFile(child));
    }
  }
  if (!children) yield createDirectoryEntry(directory.fullPath.slice(1), undefined);
}

/** Resolves to the entries in `dataTransfer`, with directories expanded to their files. */
export async function readDroppedEntries(dataTransfer) {
  // `dataTransfer.items` is cleared when the drop listener returns, so it is read before the first `await`.
  const items = [...dataTransfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const groups = items.map(async ([entry, file]) =>
    entry?.isDirectory ? Array.fromAsync(walkDirectory(entry)) : [{ id: file.name, file }],
  );
  return (await Promise.all(groups)).flat();
}
