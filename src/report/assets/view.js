const frame = document.querySelector('iframe');
const origin = new URL(frame.src).origin;
const trace = fetch('trace').then((response) => response.arrayBuffer());

// A firewall may refuse the UI's address, or never answer.
fetch(frame.src, {mode: 'no-cors', signal: AbortSignal.timeout(5000)})
    .catch(() => location.replace('report.html'));

// The UI drops messages until it has loaded, and then answers this one.
const pings = setInterval(() => frame.contentWindow.postMessage('PING', origin), 100);
addEventListener('message', async function ready(event) {
  if (event.data !== 'PONG' || event.source !== frame.contentWindow) return;
  clearInterval(pings);
  removeEventListener('message', ready);
  const buffer = await trace;
  frame.contentWindow.postMessage({perfetto: {buffer, title: document.title}}, origin, [buffer]);
});
