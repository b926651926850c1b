// The keys that move about the grids, and the headings that stay in view.
const STEPS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

function nextInTable(link, [right, down]) {
  const rows = link.closest("tbody").rows;
  let row = link.closest("tr").sectionRowIndex + down;
  let column = link.parentElement.cellIndex + right;
  for (; rows[row]?.cells[column]; row += down, column += right) {
    const next = rows[row].cells[column].querySelector("a:not([hidden])");
    if (next) return next;
  }
  return null;
}

// Grids lie side by side or one above the other, as the window's width has it.
function nearestInAnotherGrid(link, [right, down]) {
  const home = link.closest(".grid");
  const here = home.getBoundingClientRect();
  const liesThatWay = (grid) => {
    const there = grid.getBoundingClientRect();
    if (down) return down > 0 ? there.top >= here.bottom : there.bottom <= here.top;
    return right > 0 ? there.left >= here.right : there.right <= here.left;
  };
  const from = link.getBoundingClientRect();
  const distance = (other) => {
    const to = other.getBoundingClientRect();
    return Math.hypot(to.x - from.x, to.y - from.y);
  };
  const grids = [...document.querySelectorAll(".grid:not([hidden])")].filter(liesThatWay);
  const candidates = grids.flatMap((grid) => [...grid.querySelectorAll("a:not([hidden])")]);
  return candidates.sort((one, other) => distance(one) - distance(other))[0];
}

addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const step = STEPS[event.key];
  if (event.key === "/" && event.target !== search) {
    search.focus();
    search.select();
    event.preventDefault();
  } else if (step && event.target.matches(".grid a")) {
    (nextInTable(event.target, step) ?? nearestInAnotherGrid(event.target, step))?.focus();
    event.preventDefault();
  }
});

// Headings can stick to the window only in a grid that need not scroll sideways. Any other scrolls within its frame.
function markGridsThatFit() {
  const room = document.querySelector(".grids").clientWidth;
  for (const grid of document.querySelectorAll(".grid")) {
    grid.classList.toggle("fits", grid.querySelector("table").offsetWidth + 16 <= room);
  }
}
addEventListener("resize", markGridsThatFit);
filter.addEventListener("input", markGridsThatFit);
filter.addEventListener("click", markGridsThatFit);
markGridsThatFit();

// Last, since it scrolls to a cell, and the page now has its shape.
showAddressedCell();
