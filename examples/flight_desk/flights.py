"""航班和订单，存在一个小 SQLite 库里。航空公司和航班都是虚构的，每天一班。"""

import secrets
import sqlite3
import threading

SCHEMA = """
CREATE TABLE IF NOT EXISTS flights (flight TEXT PRIMARY KEY, origin, destination, departs, arrives, fare INTEGER);
CREATE TABLE IF NOT EXISTS cabins (cabin TEXT PRIMARY KEY, factor REAL, seats INTEGER, refund_fee REAL, vip INTEGER);
CREATE TABLE IF NOT EXISTS orders (order_id TEXT PRIMARY KEY, user, flight, day, cabin, passenger, price, status);
INSERT OR IGNORE INTO flights VALUES
    ('YS1501', '北京', '上海', '07:30', '09:45', 860), ('YS1507', '北京', '上海', '13:00', '15:10', 1120),
    ('YS1519', '北京', '上海', '20:40', '23:00', 640), ('YS1502', '上海', '北京', '11:00', '13:20', 900),
    ('YS3301', '北京', '广州', '08:15', '11:35', 1380), ('YS3302', '广州', '北京', '14:30', '17:40', 1290),
    ('YS5205', '上海', '成都', '09:10', '12:30', 980), ('YS5206', '成都', '上海', '16:00', '18:45', 1040);
INSERT OR IGNORE INTO cabins VALUES
    ('经济舱', 1, 120, 0.2, 0), ('超级经济舱', 1.4, 24, 0.1, 0), ('公务舱', 3, 8, 0, 1), ('头等舱', 5, 2, 0, 1);
"""
OFFERS = """
SELECT flight, departs, arrives, cabin, CAST(round(fare * factor) AS INTEGER) AS price, seats - (
    SELECT count(*) FROM orders o WHERE (o.flight, o.day, o.cabin, o.status) = (f.flight, :day, c.cabin, '已出票')
) AS seats FROM flights f, cabins c WHERE c.vip <= :vip
"""


class Flights:
    def __init__(self, path=":memory:"):
        self._db = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        self._db.row_factory = sqlite3.Row
        self._db.executescript(SCHEMA)
        self._lock = threading.RLock()  # 工具是并行运行的

    def _rows(self, sql, **values):
        with self._lock:
            return [dict(row) for row in self._db.execute(sql, values)]

    def search(self, origin, destination, day, vip):
        sql = OFFERS + "AND (origin, destination) = (:origin, :destination) ORDER BY departs, price"
        return self._rows(sql, origin=origin, destination=destination, day=str(day), vip=vip)

    def offers(self, flight, day, vip):
        return self._rows(OFFERS + "AND flight = :flight ORDER BY price", flight=flight, day=str(day), vip=vip)

    def book(self, user, flight, day, cabin, passenger, vip):
        """返回订单；没有这个舱位或已售完时返回 None。"""
        with self._lock:
            offer = next((one for one in self.offers(flight, day, vip) if one["cabin"] == cabin and one["seats"]), None)
            if offer is None:
                return None
            order = {"order_id": f"YS{day:%Y%m%d}-{secrets.randbelow(10**6):06}", "flight": flight, "day": str(day)}
            order |= {"cabin": cabin, "passenger": passenger, "price": offer["price"], "status": "已出票"}
            sql = "INSERT INTO orders VALUES (:order_id, :user, :flight, :day, :cabin, :passenger, :price, :status)"
            self._rows(sql, user=user, **order)
            return order

    def orders(self, user):
        sql = "SELECT order_id, flight, day, cabin, passenger, price, status FROM orders WHERE user = :user"
        return self._rows(sql, user=user)

    def refund(self, user, order_id):
        """返回退款金额；订单不属于这位用户或已经退过时返回 None。"""
        sql = """UPDATE orders SET status = '已退票' WHERE (order_id, user, status) = (:order_id, :user, '已出票')
                 RETURNING price * (1 - (SELECT refund_fee FROM cabins WHERE cabin = orders.cabin)) AS amount"""
        rows = self._rows(sql, order_id=order_id, user=user)
        return round(rows[0]["amount"]) if rows else None

    def delete(self, order_id):
        return bool(self._rows("DELETE FROM orders WHERE order_id = :order_id RETURNING 1", order_id=order_id))
