// A link from a notice does not know the secret path of a login by link. Unlike a cookie, storage belongs to one port.

const inside = localStorage.getItem("inside");
const wanted = document.querySelector("[name=next]").value;

if (inside && wanted.startsWith("/")) {
  fetch(`${inside}/pulse`, { redirect: "manual" }).then((response) => response.ok && location.replace(inside + wanted));
}
