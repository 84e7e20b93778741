// Downloads the label file, and shows what it contains and the commands that read it.

class SaveDialog {
  #lastSaveTime = 0;

  /** `commands` are { eval, learn, isSubset }. The two commands lack only `--labels`. */
  constructor(dialog, table, marks, commands) {
    Object.assign(this, { dialog, table, marks, commands });
    for (const button of dialog.querySelectorAll(".copy")) {
      button.onclick = () => {
        const command = button.previousElementSibling;
        getSelection().selectAllChildren(command);
        navigator.clipboard?.writeText(command.textContent).then(() => (button.textContent = "Copied"), () => {});
      };
    }
  }

  /** Names are unique, since a browser renames a second download of one name, and the commands would read the first. */
  #createFileName() {
    this.#lastSaveTime = Math.max(this.#lastSaveTime + 1, Math.floor(Date.now() / 1000));
    const now = new Date(1000 * this.#lastSaveTime);
    const time = [now.getHours(), now.getMinutes(), now.getSeconds()].map(padTwoDigits).join("");
    return `labels-${now.getFullYear()}-${padTwoDigits(now.getMonth() + 1)}-${padTwoDigits(now.getDate())}-${time}.csv`;
  }

  /** Returns the reason that no command can use the labels of `files`, or "". */
  #describeMissingClass(files) {
    if (!files.some((file) => listAnomalies(file).length)) return "The labels have no incident yet. Mark one as true";
    const { rows } = this.table;
    const hasNormalFrames = (file) =>
      file.partial || subtractIntervals([[rows.start[file.low], rows.end[file.high - 1]]], listAnomalies(file)).length;
    return files.some(hasNormalFrames) ? "" : "The labels have no normal footage yet. Mark some as false or normal";
  }

  #describeContents(files, events) {
    const savedFiles = new Set(files);
    const isSavedAsNormal = (event) =>
      !this.marks.describeVerdict(event) && this.table.getFiles(event).some((file) => savedFiles.has(file) && !file.labels);
    const unmarkedEventCount = events.filter(isSavedAsNormal).length;
    const partialCount = files.filter((file) => file.partial).length;
    const assumedCount = files.filter((file) => !hasMarksOrLabels(file)).length;
    const omittedCount = this.table.files.length - files.length;
    return [
      `The file labels ${formatCount(files.length, "video")}.`,
      "When you measure the detector, their frames that are not marked true or labelled count as normal.",
      unmarkedEventCount && `That includes ${formatCount(unmarkedEventCount, "event")} without a verdict.`,
      partialCount && `It also includes the rest of ${formatCount(partialCount, "video")} that this page has only in part.`,
      assumedCount && `Saved as normal: ${formatCount(assumedCount, "video")} that nobody reviewed.`,
      omittedCount && `Left out: ${formatCount(omittedCount, "video")} that nobody reviewed.`,
    ].filter(Boolean).join(" ");
  }

  saveLabels(events, assumeNormal) {
    const { dialog, table, commands } = this;
    const files = selectLabelledFiles(table.files, assumeNormal);
    const fileName = this.#createFileName();
    const url = URL.createObjectURL(new Blob([formatLabelCsv(files, table.rows)], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href: url, download: fileName }).click();

    const missingClass = this.#describeMissingClass(files);
    const warning = missingClass && `\n\n${missingClass}, and save again, to measure or teach the detector.`;
    const isSubset = commands.isSubset || files.length < table.files.length;
    dialog.querySelector("#saved-name").textContent = fileName;
    dialog.querySelector("#saved-summary").textContent = this.#describeContents(files, events) + warning;
    dialog.querySelector("#commands").hidden = Boolean(missingClass);
    dialog.querySelector("#eval").textContent = `${commands.eval} --labels ${fileName}${isSubset ? " --subset" : ""}`;
    dialog.querySelector("#learn").textContent = `${commands.learn} --labels ${fileName}`;
    dialog.querySelector("#evaluating").hidden = !commands.eval;
    dialog.querySelector("#learning").hidden = !commands.learn;
    for (const button of dialog.querySelectorAll(".copy")) button.textContent = "Copy";
    dialog.showModal();
  }
}
