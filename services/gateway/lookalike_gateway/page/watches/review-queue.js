import { getMatch, getWatch, listMatches, setMatchStatus } from "../api/watches.js";

const PAGE_SIZE = 24;

/**
 * The state of a review: one page of a watch's matches, the selected match and the undo stack. Match ids increase in
 * list order. `refresh` never replaces the selected match with another. Calls must not overlap, except with `refresh`.
 */
export class ReviewQueue {
  watch;
  matches = [];
  selectedMatch;
  /** Whether the server no longer has `selectedMatch`. */
  isSelectionGone = false;
  /** The `status` filter of the list, or undefined for all matches. */
  #status;
  /** The `after` cursor of each page up to the current one. */
  #cursors = [undefined];
  #nextCursor = null;
  #undoStack = [];
  /** Incremented by each change, to discard the responses of a concurrent `refresh`. */
  #revision = 0;

  constructor(collection, name, signal) {
    this.collection = collection;
    this.name = name;
    this.signal = signal;
  }

  get pageNumber() {
    return this.#cursors.length;
  }

  get hasNextPage() {
    return this.#nextCursor !== null;
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  /** Resolves to the watch and the page that the last of `cursors` starts. */
  async #fetchPage(cursors, status = this.#status) {
    const query = { status: status ?? undefined, after: cursors.at(-1), limit: PAGE_SIZE };
    // The watch is read first, so that the page has every match if no work is pending.
    const watch = await getWatch(this.collection, this.name, this.signal);
    return { watch, cursors, status, ...(await listMatches(this.collection, this.name, query, this.signal)) };
  }

  #storePage({ watch, cursors, status, matches, next }) {
    this.#revision++;
    Object.assign(this, { watch, matches });
    [this.#cursors, this.#nextCursor, this.#status] = [cursors, next, status];
  }

  async #loadPage(cursors) {
    this.#storePage(await this.#fetchPage(cursors));
  }

  /** Resolves to the first match after `id`, loading later pages as needed. */
  async #findNextMatch(id = "") {
    while (this.hasNextPage && !this.matches.some((match) => match.id > id))
      await this.#loadPage([...this.#cursors, this.#nextCursor]);
    return this.matches.find((match) => match.id > id);
  }

  selectMatch(match) {
    this.#revision++;
    [this.selectedMatch, this.isSelectionGone] = [match, false];
  }

  /** Loads the first page of the matches with `status`, or of all if it is null, and selects the first. */
  async setStatusFilter(status) {
    this.#storePage(await this.#fetchPage([undefined], status));
    this.selectMatch(await this.#findNextMatch());
  }

  /** Loads the next page if `step` is 1 or the previous one if it is -1, and selects its first match. */
  async changePage(step) {
    await this.#loadPage(step > 0 ? [...this.#cursors, this.#nextCursor] : this.#cursors.slice(0, -1));
    this.selectMatch(this.matches[0]);
  }

  /** Selects the next match. At the end, only a match that no longer exists is deselected. */
  async selectNext() {
    const match = await this.#findNextMatch(this.selectedMatch?.id);
    if (match || this.isSelectionGone) this.selectMatch(match);
  }

  async selectPrevious() {
    const findPreviousMatch = () => this.matches.findLast((match) => match.id < this.selectedMatch.id);
    while (this.pageNumber > 1 && !findPreviousMatch()) await this.#loadPage(this.#cursors.slice(0, -1));
    if (findPreviousMatch()) this.selectMatch(findPreviousMatch());
  }

  /** Sets the status of the selected match, and selects the next. After the last, skipped matches follow. */
  async recordVerdict(status) {
    const { id, status: previousStatus } = this.selectedMatch;
    this.#revision++;
    this.selectMatch(await setMatchStatus(this.collection, this.name, id, status));
    if (status !== previousStatus) this.#undoStack.push({ id, previousStatus, cursors: this.#cursors });
    await this.#loadPage(this.#cursors);
    const nextMatch = await this.#findNextMatch(id);
    if (nextMatch) return this.selectMatch(nextMatch);
    if (!this.#status || this.#status === status) return;
    await this.#loadPage([undefined]);
    this.selectMatch(await this.#findNextMatch());
  }

  /** Restores the status that the last verdict replaced, and selects its match. */
  async undoVerdict() {
    const { id, previousStatus, cursors } = this.#undoStack.at(-1);
    this.#revision++;
    const match = await setMatchStatus(this.collection, this.name, id, previousStatus).catch((error) => {
      // Any other error is transient, so the entry is kept for a retry.
      if (error.status === 404) this.#undoStack.pop();
      throw error;
    });
    this.#undoStack.pop();
    this.selectMatch(match);
    await this.#loadPage(cursors);
  }

  /** Resolves to the current version of the selected match, or to undefined if there is none. */
  async #fetchSelectedMatch(matches) {
    const id = this.selectedMatch?.id;
    if (!id || this.isSelectionGone) return undefined;
    return (
      matches.find((match) => match.id === id) ??
      getMatch(this.collection, this.name, id, this.signal).catch((error) => {
        if (error.status !== 404) throw error;
      })
    );
  }

  /** Reloads the watch, the page and the selected match. If no match is selected, the first one is. */
  async refresh() {
    const revision = this.#revision;
    const page = await this.#fetchPage(this.selectedMatch ? this.#cursors : [undefined]);
    const updatedMatch = await this.#fetchSelectedMatch(page.matches);
    if (revision !== this.#revision) return;
    this.#storePage(page);
    if (this.selectedMatch && !updatedMatch) this.isSelectionGone = true;
    else this.selectMatch(updatedMatch ?? page.matches[0]);
  }
}
