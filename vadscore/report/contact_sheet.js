// A click on a tile shows a copy of it in the dialog. Buttons and arrow keys move among the tiles that the filter shows.
const dialog = document.querySelector("dialog");
const previousButton = document.querySelector("#previous");
const nextButton = document.querySelector("#next");
let visibleTiles = [];
let currentIndex = 0;

function showTile(index) {
  if (index < 0 || index >= visibleTiles.length) return;
  currentIndex = index;
  const copy = visibleTiles[index].cloneNode(true);
  copy.querySelector(".pair").disabled = true;
  document.querySelector("#enlarged").replaceChildren(copy);
  document.querySelector("#position").textContent = `${index + 1} of ${visibleTiles.length}`;
  // A disabled button would lose the focus, and the dialog its key events.
  previousButton.ariaDisabled = String(index === 0);
  nextButton.ariaDisabled = String(index === visibleTiles.length - 1);
}

document.querySelector(".sheet").addEventListener("click", (event) => {
  const tile = event.target.closest(".pair")?.closest("figure");
  if (!tile) return;
  visibleTiles = [...document.querySelectorAll(".sheet figure")].filter((figure) => figure.offsetParent);
  showTile(visibleTiles.indexOf(tile));
  dialog.showModal();
});

previousButton.addEventListener("click", () => showTile(currentIndex - 1));
nextButton.addEventListener("click", () => showTile(currentIndex + 1));

dialog.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step) showTile(currentIndex + step);
});

dialog.addEventListener("click", (event) => {
  if (event.target === dialog) dialog.close();
});

dialog.addEventListener("close", () => {
  document.querySelector("#enlarged").replaceChildren();
  visibleTiles[currentIndex].querySelector(".pair").focus();
});
