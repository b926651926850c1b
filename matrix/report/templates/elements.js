// The report's data, and small builders. The page's scripts are joined into one module, in which this comes first.
const details = JSON.parse(document.getElementById("details").textContent);
const classOf = (status) => status.replace(" ", "-");

// Strings become text nodes, never markup.
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat(2).filter(Boolean));
  return node;
}

function drawing(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function badge({ status, symbol = details.symbols[status], partial }) {
  const node = element(`span.badge.${classOf(status)}`, `${symbol} ${details.words[status]}`, partial && ` ${partial}`);
  node.classList.toggle("partial", Boolean(partial));
  return node;
}

const facts = (pairs = []) => element("dl", pairs.map(([name, value]) => [element("dt", name), element("dd", value)]));
const listing = (text) => Object.assign(element("pre", text), { tabIndex: 0 });

function command(text) {
  const code = element("code", text);
  const button = element("button", "Copy");
  button.addEventListener("click", async () => {
    // Selected, it can be copied by hand where the page may not use the clipboard.
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  });
  return element("p.command", code, button);
}

for (const code of document.querySelectorAll("code.copyable")) code.replaceWith(command(code.textContent));

// A page that is no longer rebuilt must not pass for today's.
const pageAge = Math.floor((Date.now() - Date.parse(details.made)) / 86_400_000);
if (pageAge >= 2) {
  Object.assign(document.getElementById("page-age"), {
    hidden: false,
    textContent: `This page was made ${pageAge} days ago.`,
  });
}
