from flask import Flask, Response, jsonify, request

app = Flask(__name__)


@app.post("/events")
def price() -> Response:
    order = request.get_json()
    quantity = order.get("quantity", 1)
    if quantity == 0:
        return Response(status=204)  # No body, so no reply.
    return jsonify(item=order["item"], cents=250 * quantity)
