// Requests that outlast the server: they wait while it is away, and while the visitor finds its token.

import { $, element, notify, say, show, sleep } from "./dom.js";

const MOST_FAILURES = 3; // of one request, on a server that answers others
const MOST_WAITS = 120; // for a busy server, of a second each

const token = element("input", { id: "token", type: "password", required: true, autocomplete: "off" });
const prompt = element(
  "label",
  { htmlFor: "token" },
  "Enter this server’s token. Whoever started the server can give it to you.",
);
const lock = element(
  "form",
  { id: "lock", hidden: true },
  prompt,
  token,
  element("button", { className: "main" }, "Open"),
);
$("notice").after(element("p", { id: "offline", className: "fault", role: "status", hidden: true }), lock);

function askForToken() {
  show("lock", true);
  token.focus();
  return new Promise((given) => {
    lock.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("token", token.value.replace(/[^!-~]/g, ""));
      token.value = "";
      given();
    };
  });
}

// The response, or nothing if the server gave none.
function send(path, { headers, ...request } = {}) {
  const given = sessionStorage.getItem("token");
  return fetch(path, { ...request, headers: { ...headers, ...(given && { Authorization: `Bearer ${given}` }) } }).catch(
    () => undefined,
  );
}

async function refusal(response) {
  const body = await response.json().catch(() => ({}));
  return Object.assign(new Error(body.detail ?? `The server failed (${response.status}).`), {
    status: response.status,
    body,
  });
}

const isAway = (response) => !response || response.status === 502 || response.status === 504; // those two are a proxy's

export class Server {
  #connecting;

  // GET `path` says what the server has. `onCard` gets that at first, and whenever a restart has changed it.
  constructor(path, whileAway, onCard) {
    Object.assign(this, { path, whileAway, onCard });
  }

  connect() {
    return (this.#connecting ??= this.#findServer().finally(() => (this.#connecting = undefined)));
  }

  async #findServer() {
    for (let typed = false; ;) {
      const response = await send(this.path);
      say("offline", isAway(response) ? `The server does not answer. ${this.whileAway}` : "");
      if (response?.ok) {
        const etag = response.headers.get("ETag").replace(/^W\//, ""); // a proxy that compresses adds that
        show("lock", false);
        if (typed) notify("");
        if (etag !== this.card?.etag) this.onCard((this.card = { ...(await response.json()), etag }));
        return;
      }
      if (response?.status === 401) {
        if (typed) notify("That is not the token. Please try again.");
        await askForToken();
        typed = true;
      } else {
        if (!isAway(response)) notify((await refusal(response)).message);
        await sleep(1);
      }
    }
  }

  // The response from the server that `card` describes. If another has taken its place, the error's status is 412.
  async ask(card, path, request = {}) {
    for (let failures = 0, waits = 0; ;) {
      const response = await send(path, { ...request, headers: { ...request.headers, "If-Match": card.etag } });
      if (response?.ok) return response;
      if (isAway(response) || response.status === 401) {
        if (++failures > MOST_FAILURES) throw new Error("It could not be sent to the server.");
        await this.connect();
      } else if (response.status === 503 && ++waits < MOST_WAITS) {
        await sleep(1);
      } else {
        if (response.status === 412) await this.connect();
        throw await refusal(response);
      }
    }
  }
}
