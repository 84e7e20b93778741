// Learning from the marks that are stored in the run.

/** Describes the reply of `api/learn` without statistical terms. */
function describeLearning({ auroc_before: before, auroc_after: after, is_significant: isSignificant }) {
  if (before === null) {
    return "Nothing has changed yet. To check what it learns, the detector needs true and false marks in at least two videos, or two hours of a camera, each.";
  }
  const comparison = `On footage that it had not learned from, it ranked a true event above a false one ${Math.round(100 * after)} times in 100; `
    + `before, ${Math.round(100 * before)} times.`;
  return `${isSignificant ? "The detector has improved." : "These marks show no clear improvement; more marks may."} ${comparison}`;
}

class MarksScreen {
  constructor(overview) {
    this.overview = overview;
    getElement("learn").onclick = () => this.#learn();
  }

  async show(_, __, signal) {
    const { true_count: trueCount, false_count: falseCount } = await requestJson("api/marks", { signal });
    getElement("mark-counts").textContent = `You have marked ${formatCount(trueCount, "incident")} true and ${formatNumber(falseCount)} false.`;
    getElement("learn").disabled = !trueCount || !falseCount;
    getElement("export-labels").hidden = !trueCount && !falseCount;
    getElement("show-learned").hidden = !this.overview.has_learned;
  }

  async #learn() {
    const result = getElement("learn-result");
    getElement("learn").disabled = true;
    result.textContent = "Learning…";
    try {
      result.textContent = describeLearning(await requestJson("api/learn", { method: "POST" }));
      this.overview.has_learned = true;
      getElement("show-learned").hidden = false;
    } catch (error) {
      result.textContent = error.message;
    }
    getElement("learn").disabled = false;
  }
}
