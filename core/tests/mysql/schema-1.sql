-- The rows that holdup 0.1.0 wrote for these commands. The import has 12 mugs in berlin, 5 in Zürich and no pens.
--   stock import counts.csv --id opening; stock set hat 9 --id hats; stock set gem 6; --shop 2 stock set hat -3
--   reserve sold hat=2 mug=1; claim sold; reserve part hat=3; claim part hat=1
--   reserve split-🙂 mug=13 hat=1 --ttl 366d; reserve gone hat=1; release gone
--   reserve gem-1 gem=3 --ttl 366d; reserve gem-2 gem=3 --ttl 366d; stock set gem 4; reserve lapsed hat=2 --ttl 1ms
INSERT INTO inventory_changes VALUES (1,'a6d6f4a33b7b618581c8e2592bf4a278',0x2EF971B76D0C9913A91E1F1A5E02CAAF2196F4D0A01C5D61900C1E26300D8949,'6',1799079304233588);
INSERT INTO inventory_changes VALUES (1,'b669b78f7d64919f2b52cf5f31680728',0xE129DA6E4201067A10A5AA4207EE12C045C6428B388B134144B1DE643A60431D,'4',1799079305122677);
INSERT INTO inventory_changes VALUES (1,'hats',0xEB45E8E0135060D786DF94BFEE95004C335F6FC17DDCA3800B8DC91D94B7539F,'9',1799079304172682);
INSERT INTO inventory_changes VALUES (1,'opening',0x92C0B55AF886411581F93F52D5BD33FBE9A1A14193E3F2766BFC52A74C2A8731,'[3,0,0]',1799079304124915);
INSERT INTO inventory_changes VALUES (2,'9d8683d1087af4842030d68eb392aa08',0x2FFE4FF344786BE779A773DD7993FB5B9D3DE6EA6C2EE1C9306713CD6625D71B,'-3',1799079304308594);
INSERT INTO inventory_ledger VALUES (1,'gem','default',5,4,6,0,3,2);
INSERT INTO inventory_ledger VALUES (1,'hat','default',4,6,5,4,8,3);
INSERT INTO inventory_ledger VALUES (1,'mug','Zürich',1,4,4,0,4,2);
INSERT INTO inventory_ledger VALUES (1,'mug','berlin',2,12,12,0,3,1);
INSERT INTO inventory_ledger VALUES (1,'pen','berlin',3,0,0,0,0,1);
INSERT INTO inventory_ledger VALUES (2,'hat','default',6,-3,0,0,0,1);
INSERT INTO inventory_migrations VALUES (1,1799079304018720);
INSERT INTO inventory_movements VALUES (1,1,1,1799079304122632,'import',5,5,'[["opening",5]]');
INSERT INTO inventory_movements VALUES (1,1,2,1799079304473027,'claim',-1,4,'[["sold",-1]]');
INSERT INTO inventory_movements VALUES (1,2,1,1799079304122632,'import',12,12,'[["opening",12]]');
INSERT INTO inventory_movements VALUES (1,3,1,1799079304122632,'import',0,0,'[["opening",0]]');
INSERT INTO inventory_movements VALUES (1,4,1,1799079304172366,'set',9,9,'[["hats",9]]');
INSERT INTO inventory_movements VALUES (1,4,2,1799079304473027,'claim',-2,7,'[["sold",-2]]');
INSERT INTO inventory_movements VALUES (1,4,3,1799079304625853,'claim',-1,6,'[["part",-1]]');
INSERT INTO inventory_movements VALUES (1,5,1,1799079304232511,'set',6,6,'[["a6d6f4a33b7b618581c8e2592bf4a278",6]]');
INSERT INTO inventory_movements VALUES (1,5,2,1799079305122434,'set',-2,4,'[["b669b78f7d64919f2b52cf5f31680728",-2]]');
INSERT INTO inventory_movements VALUES (2,6,1,1799079304306598,'set',-3,-3,'[["9d8683d1087af4842030d68eb392aa08",-3]]');
INSERT INTO reservation_endings VALUES (1,1799079304905440,'gone');
INSERT INTO reservation_units VALUES (1,1053882409,2,0);
INSERT INTO reservation_units VALUES (1,1053882409,2,1);
INSERT INTO reservation_units VALUES (1,1053882409,2,2);
INSERT INTO reservation_units VALUES (1,2450238537,4,6);
INSERT INTO reservation_units VALUES (1,2450238537,4,7);
INSERT INTO reservations VALUES (1,'gem-1','held',1830701704985588,NULL,'{"lines":[["gem","default",5,3]]}');
INSERT INTO reservations VALUES (1,'gem-2','held',1830701705066608,NULL,'{"lines":[["gem","default",5,3]]}');
INSERT INTO reservations VALUES (1,'gone','released',1799079604830014,1799079304905440,'{"lines":[["hat","default",4,1]]}');
INSERT INTO reservations VALUES (1,'lapsed','held',1799079305167440,NULL,'{"lines":[["hat","default",4,2]]}');
INSERT INTO reservations VALUES (1,'part','claimed',1799079604539643,NULL,'{"lines":[["hat","default",4,3]],"claimed":[["hat","default",4,1]]}');
INSERT INTO reservations VALUES (1,'sold','claimed',1799079604388577,NULL,'{"lines":[["hat","default",4,2],["mug","Zürich",1,1]]}');
INSERT INTO reservations VALUES (1,'split-🙂','held',1830701704733777,NULL,'{"lines":[["hat","default",4,1],["mug","Zürich",1,4],["mug","berlin",2,9]]}');
INSERT INTO reserved_quantities VALUES (1,1,1830701704733777,'split-🙂',4);
INSERT INTO reserved_quantities VALUES (1,2,1830701704733777,'split-🙂',9);
INSERT INTO reserved_quantities VALUES (1,4,1799079305167440,'lapsed',2);
INSERT INTO reserved_quantities VALUES (1,4,1830701704733777,'split-🙂',1);
INSERT INTO reserved_quantities VALUES (1,5,1830701704985588,'gem-1',3);
INSERT INTO reserved_quantities VALUES (1,5,1830701705066608,'gem-2',3);
