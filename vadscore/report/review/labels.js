// The label file: the labels from `--labels`, minus false marks, plus true marks, in each file's own frames.

const hasMarksOrLabels = (file) => file.marks.length > 0 || Boolean(file.labels);

/** A file that is only partly on the page cannot be assumed normal. */
const selectLabelledFiles = (files, assumeNormal) => files.filter((file) => hasMarksOrLabels(file) || (assumeNormal && !file.partial));

/** Returns a file's anomalous intervals, as [start, end, class]. */
function listAnomalies(file) {
  const falseMarks = file.marks.filter(([, , isTrue, isRest]) => !isTrue && !isRest);
  const trueMarks = mergeIntervals(file.marks.filter(([, , isTrue]) => isTrue));
  const keptLabels = subtractIntervals(file.labels ?? [], falseMarks);
  const addedLabels = subtractIntervals(trueMarks, keptLabels).map(([start, end]) => [start, end, ""]);
  return [...keptLabels, ...addedLabels].sort((a, b) => a[0] - b[0]);
}

/** Returns the frames of a partly reviewed file that have a mark, as "start-end;start-end", or "" if all are known. */
function formatReviewedFrames(file, rows) {
  if (file.labels || !file.marks.length) return "";
  const reviewed = mergeIntervals(file.marks);
  const isComplete = !file.partial && !subtractIntervals([[rows.start[file.low], rows.end[file.high - 1]]], reviewed).length;
  return isComplete ? "" : reviewed.map((interval) => interval.join("-")).join(";");
}

function formatLabelCsv(files, rows) {
  const quoteField = (field) => (/[",;\t\r\n]/.test(field) ? `"${field.replaceAll('"', '""')}"` : field);
  const records = files.flatMap((file) => {
    const anomalies = listAnomalies(file);
    return (anomalies.length ? anomalies : [["", "", ""]]).map(([start, end, className], index) => (
      { video: file.csvName ?? file.name, start, end, class: className, reviewed: index ? "" : formatReviewedFrames(file, rows) }
    ));
  });
  const columns = ["video", "start", "end", ...["class", "reviewed"].filter((column) => records.some((record) => record[column]))];
  const lines = records.map((record) => columns.map((column) => quoteField(String(record[column]))));
  return [columns, ...lines].map((fields) => `${fields.join(",")}\n`).join("");
}
