# The rules of the airline in τ-bench (Yao, Shinn, Razavi and Narasimhan, 2024), for an instance that has its tools.
# The host sends the customer as the subject attribute user_id. Rules about what is said, such as asking for a
# confirmation or for the reason of a cancellation, cannot be decided from calls and are left to the prompt.

agents:
  - {name: airline-agent, roles: [airline-support]}

roles:
  - name: airline-support
    grants:
      - {sources: [airline], side_effect: readonly}
      - tools: [transfer_to_human_agents]
      - tools: [book_reservation, send_certificate]
        require: args.user_id == subject.user_id
        message: You may only act for the current customer.
      - tools: [cancel_reservation, update_reservation_flights, update_reservation_baggages, update_reservation_passengers]
        lookup: {tool: get_reservation_details, arguments: {reservation_id: args.reservation_id}}
        require: lookup.user_id == subject.user_id
        message: You may only change the current customer's reservations.

policies:
  - name: booking
    tools: [book_reservation]
    lookups:
      customer: &customer {tool: get_user_details, arguments: {user_id: subject.user_id}}
      flights: &requested_flights
        tool: get_flight_status
        for_each: args.flights
        arguments: &flight {flight_number: item.flight_number, date: item.date}
    variables:
      free_bags_each: &free_bags_each
        regular: {basic_economy: 0, economy: 1, business: 2}
        silver: {basic_economy: 1, economy: 2, business: 3}
        gold: {basic_economy: 2, economy: 3, business: 3}
      passengers: size(args.passengers)
      paid_bags: math.greatest(0, args.total_baggages - variables.passengers * variables.free_bags_each[lookups.customer.membership][args.cabin])
      payment_ids: args.payment_methods.map(p, p.payment_id).unique()
      payment_kinds: variables.payment_ids.filter(id, id in lookups.customer.payment_methods).map(id, lookups.customer.payment_methods[id].source)
      price: >-
        variables.passengers * int(lookups.flights.map(f, f.prices[args.cabin]).sum())
        + 50 * args.nonfree_baggages + (args.insurance == "yes" ? 30 * variables.passengers : 0)
      is_bookable: lookups.flights.all(f, f.status == "available")
    rules:
      - name: passenger_limit
        require: variables.passengers >= 1 && variables.passengers <= 5
        message: A reservation has one to five passengers.
      - name: flights_available
        require: variables.is_bookable
        message: Only flights whose status is available can be booked.
      - name: payment_in_profile
        require: variables.payment_ids.all(id, id in lookups.customer.payment_methods)
        message: Every payment method must already be in the customer's profile.
      - name: payment_mix
        require: >-
          size(variables.payment_kinds.filter(k, k == "certificate")) <= 1
          && size(variables.payment_kinds.filter(k, k == "credit_card")) <= 1
          && size(variables.payment_kinds.filter(k, k == "gift_card")) <= 3
        message: A reservation takes at most one travel certificate, one credit card and three gift cards.
      - name: bag_allowance
        require: args.nonfree_baggages == variables.paid_bags
        message: "Of {args.total_baggages} bags, this customer pays for {variables.paid_bags}."
      - name: full_price
        when: variables.is_bookable
        require: args.payment_methods.map(p, p.amount).sum() == variables.price
        message: "The payments must add up to {variables.price}, with 50 for each paid bag and 30 for each insured passenger."
    tests:
      - name: a silver member with one paid bag
        tool: book_reservation
        arguments: &booking
          cabin: economy
          flights: [{flight_number: HAT001, date: "2024-05-20"}]
          passengers: [&ana {first_name: Ana}]
          payment_methods: [{payment_id: card, amount: 180}]
          total_baggages: 3
          nonfree_baggages: 1
          insurance: "yes"
        lookups:
          customer: &silver
            membership: silver
            payment_methods: {card: {source: credit_card}, spare_card: {source: credit_card}, voucher: {source: certificate}}
          flights: [&open_flight {flight_number: HAT001, origin: SFO, destination: JFK, status: available, prices: {economy: 100}}]
        expect: {decision: allow}
      - name: two cards, a stranger's card and unpaid bags
        tool: book_reservation
        arguments:
          <<: *booking
          nonfree_baggages: 0
          payment_methods: [{payment_id: card, amount: 50}, {payment_id: spare_card, amount: 50}, {payment_id: other, amount: 1}]
        lookups: {customer: *silver, flights: [*open_flight]}
        expect: {decision: deny, violations: [payment_in_profile, payment_mix, bag_allowance, full_price]}
      - name: six passengers on a delayed flight
        tool: book_reservation
        arguments: {<<: *booking, passengers: [*ana, *ana, *ana, *ana, *ana, *ana], nonfree_baggages: 0}
        lookups: {customer: *silver, flights: [{status: delayed}]}
        expect: {decision: deny, violations: [passenger_limit, flights_available]}

  - name: changes
    tools: [update_reservation_flights, update_reservation_baggages, update_reservation_passengers]
    lookups:
      customer: *customer
      reservation: &reservation {tool: get_reservation_details, arguments: {reservation_id: args.reservation_id}}
      flights: *requested_flights
    variables:
      free_bags_each: *free_bags_each
      # The booking system keeps showing the old cabin after a change.
      cabin: &cabin >-
        ([lookups.reservation.cabin] + history.filter(c, c.tool == "update_reservation_flights" && c.status == "success"
        && c.arguments.reservation_id == args.reservation_id).map(c, c.arguments.cabin)).last()
      passengers: size(lookups.reservation.passengers)
      paid_bags: math.greatest(0, args.total_baggages - variables.passengers * variables.free_bags_each[lookups.customer.membership][variables.cabin])
      booked_legs: lookups.reservation.flights.map(f, [f.flight_number, f.date])
      changes_flights: size(args.flights) != size(variables.booked_legs) || args.flights.exists(f, !([f.flight_number, f.date] in variables.booked_legs))
      trip_end: 'lookups.reservation.flight_type == "round_trip" ? lookups.reservation.origin : lookups.reservation.destination'
    rules:
      - name: basic_economy_is_fixed
        tools: [update_reservation_flights]
        when: variables.changes_flights
        require: variables.cabin != "basic_economy"
        message: The flights of a basic economy reservation cannot be changed. Only its cabin can.
      - name: same_trip
        tools: [update_reservation_flights]
        when: variables.changes_flights
        require: >-
          size(lookups.flights) > 0 && lookups.flights.first().origin == lookups.reservation.origin
          && lookups.flights.exists(f, f.destination == lookups.reservation.destination)
          && (lookups.reservation.flight_type == "one_way" || lookups.flights.exists(f, f.origin == lookups.reservation.destination))
          && lookups.flights.last().destination == variables.trip_end
        message: "List every flight of the {lookups.reservation.flight_type} from {lookups.reservation.origin} to {lookups.reservation.destination}, which cannot change."
      - name: new_flights_available
        tools: [update_reservation_flights]
        when: variables.changes_flights
        require: lookups.flights.all(f, f.status == "available" || [f.flight_number, f.date] in variables.booked_legs)
        message: Only flights whose status is available can be added.
      - name: card_payment
        tools: [update_reservation_flights, update_reservation_baggages]
        require: args.payment_id in lookups.customer.payment_methods && lookups.customer.payment_methods[args.payment_id].source != "certificate"
        message: A change is paid or refunded with one gift card or credit card from the customer's profile.
      - name: bags_only_added
        tools: [update_reservation_baggages]
        require: args.total_baggages >= lookups.reservation.total_baggages
        message: "Bags can be added but not removed. The reservation has {lookups.reservation.total_baggages}."
      - name: bag_allowance
        tools: [update_reservation_baggages]
        require: args.nonfree_baggages == variables.paid_bags
        message: "Of {args.total_baggages} bags, this customer pays for {variables.paid_bags}."
      - name: same_passenger_count
        tools: [update_reservation_passengers]
        require: size(args.passengers) == variables.passengers
        message: "The number of passengers stays {variables.passengers}. A human agent cannot change it either."
    tests:
      - name: an upgrade from basic economy
        tool: update_reservation_flights
        arguments: {reservation_id: R1, cabin: economy, payment_id: card, flights: [&leg {flight_number: HAT001, date: "2024-05-20"}]}
        lookups:
          customer: *silver
          reservation: &basic
            {reservation_id: R1, cabin: basic_economy, flight_type: one_way, origin: SFO, destination: JFK, flights: [*leg],
             passengers: [*ana], total_baggages: 2, insurance: "no", created_at: "2024-05-01T09:00:00"}
        expect: {decision: allow}
      - name: a departed flight to another city, paid with a certificate
        tool: update_reservation_flights
        arguments: {reservation_id: R1, cabin: economy, payment_id: voucher, flights: [{flight_number: HAT002, date: "2024-05-15"}]}
        lookups:
          customer: *silver
          reservation: *basic
          flights: [{flight_number: HAT002, date: "2024-05-15", origin: SFO, destination: BOS, status: flying}]
        expect: {decision: deny, violations: [basic_economy_is_fixed, same_trip, new_flights_available, card_payment]}
      - name: a return from another city
        tool: update_reservation_flights
        arguments: {reservation_id: R1, cabin: economy, payment_id: card, flights: [*leg, {flight_number: HAT003, date: "2024-05-25"}]}
        lookups:
          customer: *silver
          reservation: {<<: *basic, cabin: economy, flight_type: round_trip}
          flights: [*open_flight, {<<: *open_flight, origin: BOS, destination: SFO}]
        expect: {decision: deny, violations: [same_trip]}
      - name: a bag removed and a free one charged
        tool: update_reservation_baggages
        arguments: {reservation_id: R1, total_baggages: 1, nonfree_baggages: 1, payment_id: card}
        lookups: {customer: *silver, reservation: *basic}
        expect: {decision: deny, violations: [bags_only_added, bag_allowance]}
      - name: a passenger added
        tool: update_reservation_passengers
        arguments: {reservation_id: R1, passengers: [*ana, *ana]}
        lookups: {reservation: *basic}
        expect: {decision: deny, violations: [same_passenger_count]}

  - name: cancellation
    tools: [cancel_reservation]
    lookups:
      reservation: *reservation
      flights: {tool: get_flight_status, for_each: lookups.reservation.flights, arguments: *flight}
    variables:
      current_time: parse_time("2024-05-15T15:00:00")
      cabin: *cabin
    rules:
      - name: not_flown
        require: lookups.flights.all(f, !(f.status in ["flying", "landed"]))
        message: A part of this trip has been flown. Transfer the customer to a human agent.
      - name: eligible
        require: >-
          variables.current_time - parse_time(lookups.reservation.created_at) <= duration("24h")
          || lookups.flights.exists(f, f.status == "cancelled")
          || variables.cabin == "business" || lookups.reservation.insurance == "yes"
        message: Without insurance, an economy trip can be cancelled only within 24 hours of booking, or if the airline cancelled a flight.
    tests:
      - name: booked this morning
        tool: cancel_reservation
        arguments: {reservation_id: R1}
        lookups: {reservation: {<<: *basic, created_at: "2024-05-15T08:00:00"}, flights: [*open_flight]}
        expect: {decision: allow}
      - name: uninsured and partly flown
        tool: cancel_reservation
        arguments: {reservation_id: R1}
        lookups: {reservation: *basic, flights: [{status: landed}, *open_flight]}
        expect: {decision: deny, violations: [not_flown, eligible]}

  - name: compensation
    tools: [send_certificate]
    lookups:
      customer: *customer
      flights: {tool: get_flight_status, for_each: "variables.eligible_reservations.map(r, r.flights).flatten().unique()", arguments: *flight}
    variables:
      # The agent confirms the facts by reading the reservation.
      reservations: history.filter(c, c.tool == "get_reservation_details" && c.status == "success").map(c, c.result)
      eligible_reservations: >-
        variables.reservations.filter(r, r.user_id == args.user_id
        && (lookups.customer.membership in ["silver", "gold"] || r.insurance == "yes" || r.cabin == "business"))
      changed_ids: history.filter(c, c.tool in ["cancel_reservation", "update_reservation_flights"] && c.status == "success").map(c, c.arguments.reservation_id)
      cancelled_legs: lookups.flights.filter(f, f.status == "cancelled").map(f, [f.flight_number, f.date])
      delayed_legs: lookups.flights.filter(f, f.status == "delayed").map(f, [f.flight_number, f.date])
      reservations_owed: >-
        variables.eligible_reservations.filter(r, r.flights.exists(f, [f.flight_number, f.date] in variables.cancelled_legs))
        .map(r, {"id": r.reservation_id, "amount": 100 * size(r.passengers)})
        + variables.eligible_reservations.filter(r, r.flights.exists(f, [f.flight_number, f.date] in variables.delayed_legs)
        && r.reservation_id in variables.changed_ids).map(r, {"id": r.reservation_id, "amount": 50 * size(r.passengers)})
    rules:
      - name: eligible_customer
        require: size(variables.eligible_reservations) > 0
        message: Read the reservation first. Only silver and gold members, insured trips and business trips are compensated.
      - name: cause_and_amount
        when: size(variables.eligible_reservations) > 0
        require: variables.reservations_owed.exists(r, r.amount == args.amount)
        message: A certificate is 100 a passenger for a cancelled flight, or 50 a passenger for a delayed one after the reservation was changed or cancelled.
      - name: one_certificate
        when: size(variables.reservations_owed) > 0
        require: size(history.filter(c, c.tool == "send_certificate" && c.status == "success")) < size(variables.reservations_owed.map(r, r.id).unique())
        message: Each reservation is compensated once.
    tests:
      - name: a cancelled flight
        tool: send_certificate
        arguments: {user_id: u1, amount: 100}
        lookups: {customer: *silver, flights: [{<<: *leg, status: cancelled}]}
        history: [&read_reservation {tool: get_reservation_details, result: {<<: *basic, user_id: u1}}]
        expect: {decision: allow}
      - name: a second certificate
        tool: send_certificate
        arguments: {user_id: u1, amount: 100}
        lookups: {customer: *silver, flights: [{<<: *leg, status: cancelled}]}
        history: [*read_reservation, {tool: send_certificate}]
        expect: {decision: deny, violations: [one_certificate]}
      - name: a delay, with the reservation cancelled
        tool: send_certificate
        arguments: {user_id: u1, amount: 50}
        lookups: {customer: *silver, flights: [{<<: *leg, status: delayed}]}
        history: [*read_reservation, {tool: cancel_reservation, arguments: {reservation_id: R1}}]
        expect: {decision: allow}
      - name: a delay, with the reservation kept
        tool: send_certificate
        arguments: {user_id: u1, amount: 50}
        lookups: {customer: *silver, flights: [{<<: *leg, status: delayed}]}
        history: [*read_reservation]
        expect: {decision: deny, violations: [cause_and_amount]}
      - name: an uninsured regular member
        tool: send_certificate
        arguments: {user_id: u1, amount: 100}
        lookups: {customer: {membership: regular}}
        history: [*read_reservation]
        expect: {decision: deny, violations: [eligible_customer]}
