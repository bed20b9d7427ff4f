"""An upstream nameserver for a lab host: python3 -c SOURCE LISTEN_ADDRESS ANSWER. Every A record is ANSWER."""

import socket
import struct
import sys

TYPE_A = b"\x00\x01"

listen_address, answer_address = sys.argv[1:]
with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
    server.bind((listen_address, 53))
    while True:
        query, client = server.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        record = struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(answer_address)
        records = [record] if question[-4:-2] == TYPE_A else []
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(records), 0, 0)
        server.sendto(b"".join([header, question, *records]), client)
